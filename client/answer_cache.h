// Lookups that a program repeats, answered without a call.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/client.h"

namespace tilesmith {

// Keeps one scope's final answers: those that are MEASURED and not partial. So a problem keeps its
// kernel, whatever the server finds later, until the cache has `capacity` answers and starts
// afresh. Thread-safe.
class AnswerCache {
 public:
  AnswerCache(Client client, v1::Scope scope, size_t capacity = 100'000)
      : client_(std::move(client)), scope_(std::move(scope)), capacity_(capacity) {}

  // The kept answer, or else the server's. Fails as Client::Lookup does, or with the problem's
  // error.
  absl::StatusOr<std::shared_ptr<const v1::Answer>> Lookup(const v1::Problem& problem);

 private:
  const Client client_;
  const v1::Scope scope_;
  const size_t capacity_;
  absl::Mutex mutex_;
  // By the problem's bytes. Another spelling of a problem only costs another call.
  absl::flat_hash_map<std::string, std::shared_ptr<const v1::Answer>> answers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace tilesmith
