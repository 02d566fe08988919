// Recent predictions, kept across calls.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "proto/answer.pb.h"

namespace tilesmith {

// Holds at most `capacity` answers, and drops those that have gone longest without use, half of
// them at a time. Thread-safe.
class PredictionCache {
 public:
  using Entry = std::shared_ptr<const v1::Answer>;

  explicit PredictionCache(size_t capacity = 32'768) : generation_size_(capacity / 2) {}

  // Null if there is none.
  Entry Find(const std::string& key) {
    const absl::MutexLock lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    auto old = old_.extract(key);
    if (old.empty()) return nullptr;
    Insert(key, old.mapped());
    return old.mapped();
  }

  void Put(const std::string& key, Entry answer) {
    const absl::MutexLock lock(mutex_);
    Insert(key, std::move(answer));
  }

 private:
  void Insert(const std::string& key, Entry answer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (young_.size() >= generation_size_) old_ = std::exchange(young_, {});
    young_[key] = std::move(answer);
  }

  const size_t generation_size_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> young_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Entry> old_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tilesmith
