#include "client/kernel.h"

#include <algorithm>
#include <utility>

#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {

absl::StatusOr<Kernel> Kernel::LoadPlans(PlanGetter get_plan, Device& device,
                                         const v1::Answer& answer) {
  Kernel kernel;
  const auto add = [&](const v1::Answer& part, int64_t largest_size) -> absl::Status {
    if (part.plan_id().empty()) {
      return absl::FailedPreconditionError("the answer has no plan; ask Tune for a measured one");
    }
    ASSIGN_OR_RETURN(const v1::Executable executable, get_plan(part.plan_id()));
    ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create(device, executable));
    kernel.table_.push_back({largest_size, std::move(launcher)});
    return absl::OkStatus();
  };
  if (answer.intervals().empty()) RETURN_IF_ERROR(add(answer, kMaxSize));
  for (const v1::Answer::Interval& interval : answer.intervals()) {
    RETURN_IF_ERROR(add(interval.answer(), LargestSize(interval.range())));
  }
  return kernel;
}

absl::StatusOr<int64_t> Kernel::WorkspaceBytes(absl::Span<const int64_t> sizes) const {
  return LauncherFor(sizes).WorkspaceBytes(sizes);
}

int64_t Kernel::ZeroedBytes(absl::Span<const int64_t> sizes) const {
  // Library calls and tensor maps take only scratch.
  for (const v1::Step& step : LauncherFor(sizes).plan().steps()) {
    for (const v1::Argument& argument : step.kernel().arguments()) {
      if (argument.address().workspace() == v1::Address::COUNTERS) return kCounterBytes;
    }
  }
  return 0;
}

absl::Status Kernel::Launch(const LaunchArguments& arguments) const {
  return LauncherFor(arguments.sizes).Launch(arguments);
}

// Sizes that no plan takes go to the nearest one, whose launcher refuses them.
const Launcher& Kernel::LauncherFor(absl::Span<const int64_t> sizes) const {
  if (sizes.empty()) return table_.front().launcher;
  return std::ranges::lower_bound(table_.begin(), table_.end() - 1, sizes.front(), {},
                                  &Entry::largest_size)
      ->launcher;
}

}  // namespace tilesmith
