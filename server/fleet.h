// The targets that the server knows, and the stacks of their live workers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/target.pb.h"

namespace tilesmith {

// A target at one moment.
struct TargetState {
  v1::Target target;
  // It has had a worker.
  bool tunable = false;
  int live_workers = 0;
  // Their stacks, each once, from the store's Dictionary.
  std::vector<const v1::Stack*> live_stacks;
};

// Starts with the built-in targets. Thread-safe.
class Fleet {
 public:
  Fleet();

  // NOT_FOUND lists the known names.
  absl::StatusOr<std::shared_ptr<const TargetState>> Find(const std::string& name) const;

  // Sorted by name.
  std::vector<std::shared_ptr<const TargetState>> All() const;

  // Records a worker's description of its target, which makes that tunable.
  void Describe(const v1::Target& target);

  // The target has been described.
  void SetWorkers(const std::string& target, int count, std::vector<const v1::Stack*> stacks);

 private:
  // Replaces the state with a copy, since readers keep the old one.
  TargetState& Edit(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<const TargetState>> targets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tilesmith
