#include "server/fleet.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/targets.h"

namespace tilesmith {

Fleet::Fleet() {
  const absl::MutexLock lock(mutex_);
  for (const v1::Target& target : BuiltInTargets()) Edit(target.name()).target = target;
}

absl::StatusOr<std::shared_ptr<const TargetState>> Fleet::Find(const std::string& name) const {
  const absl::ReaderMutexLock lock(mutex_);
  if (const auto found = targets_.find(name); found != targets_.end()) return found->second;
  const auto append_name = [](std::string* text, const auto& entry) { text->append(entry.first); };
  return absl::NotFoundError(absl::StrCat("unknown target \"", name, "\"; give one of ",
                                          absl::StrJoin(targets_, ", ", append_name)));
}

std::vector<std::shared_ptr<const TargetState>> Fleet::All() const {
  const absl::ReaderMutexLock lock(mutex_);
  std::vector<std::shared_ptr<const TargetState>> states;
  states.reserve(targets_.size());
  for (const auto& [name, state] : targets_) states.push_back(state);
  return states;
}

void Fleet::Describe(const v1::Target& target) {
  const absl::MutexLock lock(mutex_);
  TargetState& state = Edit(target.name());
  state.target = target;
  state.tunable = true;
}

void Fleet::SetWorkers(const std::string& target, int count, std::vector<const v1::Stack*> stacks) {
  const absl::MutexLock lock(mutex_);
  TargetState& state = Edit(target);
  state.live_workers = count;
  state.live_stacks = std::move(stacks);
}

TargetState& Fleet::Edit(const std::string& name) {
  std::shared_ptr<const TargetState>& slot = targets_[name];
  const auto copy = std::make_shared<TargetState>(slot != nullptr ? *slot : TargetState());
  slot = copy;
  return *copy;
}

}  // namespace tilesmith
