// Every stored winner, in memory.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/synchronization/mutex.h"
#include "server/selection.h"
#include "storage/records.h"

namespace tilesmith {

// Thread-safe, and never touches the database. Targets and stacks are pointers into the Dictionary
// of the results, and are compared as such.
class Index {
 public:
  // Adds the result, or replaces the one with its problem, target and stack.
  void Put(const ProblemPlace& place, Result result);

  std::optional<Result> Get(const Digest& key, const std::string* target,
                            const v1::Stack* stack) const;

  // As Choose and AnswerOf.
  std::optional<v1::Answer> Find(const Digest& key, const Demand& demand,
                                 absl::Span<const v1::Stack* const> live_stacks) const;

  // The winners that `demand` admits of the few problems nearest to `place`: the nearest problem's
  // first, and each config once.
  std::vector<const v1::Config*> Hints(const ProblemPlace& place, const Demand& demand) const;

 private:
  struct Neighbour {
    Digest key;
    absl::InlinedVector<float, 4> log_sizes;
  };

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<Digest, std::vector<Result>> results_ ABSL_GUARDED_BY(mutex_);
  // By kind and target.
  absl::flat_hash_map<std::pair<Digest, std::string>, std::vector<Neighbour>> neighbours_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace tilesmith
