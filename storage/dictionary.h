// One copy each of the values that many results share.
#pragma once

#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/container/node_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/measurement.pb.h"
#include "proto/target.pb.h"

namespace tilesmith {

// Equal values give one pointer, which is valid as long as the dictionary. Thread-safe.
class Dictionary {
 public:
  const std::string* Intern(std::string_view name);
  const v1::Config* Intern(const v1::Config& config);
  const v1::Stack* Intern(const v1::Stack& stack);

  // From a column's bytes, which are parsed only the first time that they are seen.
  absl::StatusOr<const v1::Config*> DecodeConfig(std::string_view bytes);
  absl::StatusOr<const v1::Stack*> DecodeStack(std::string_view bytes);

 private:
  template <typename Message>
  struct Table {
    absl::node_hash_map<std::string, Message> by_name;
    absl::flat_hash_map<std::string, const Message*> by_bytes;
  };

  template <typename Message>
  absl::StatusOr<const Message*> DecodeOnce(std::string_view bytes, Table<Message>& table);

  absl::Mutex mutex_;
  absl::node_hash_set<std::string> names_ ABSL_GUARDED_BY(mutex_);
  Table<v1::Config> configs_;  // Guarded by mutex_.
  Table<v1::Stack> stacks_;    // Guarded by mutex_.
};

}  // namespace tilesmith
