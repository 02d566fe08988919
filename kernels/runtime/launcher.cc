#include "kernels/runtime/launcher.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/problem/expression.h"
#include "proto/identity.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

constexpr int kWorkspaceAlignment = 256;

template <typename... Words>
absl::Status Invalid(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::StatusOr<const v1::Binary*> FindBinary(const v1::Executable& executable,
                                             const std::string& hash) {
  const auto found = std::ranges::find(executable.binaries(), hash, &v1::Binary::hash);
  if (found == executable.binaries().end()) return Invalid("the plan lacks its binary ", hash);
  if (ContentHash(found->code()) != hash) {
    return Invalid("the binary ", hash, " does not match its hash; fetch the plan again");
  }
  return &*found;
}

absl::Status CheckCount(const char* what, size_t given, int wanted) {
  if (given == wanted) return absl::OkStatus();
  return Invalid("the plan takes ", wanted, " ", what, ", but ", given, " were given");
}

bool IsAligned(const void* pointer, int bytes) {
  return bytes <= 0 || reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

}  // namespace

Launcher::Launcher(v1::Plan plan, std::vector<std::unique_ptr<LoadedStep>> steps)
    : plan_(std::move(plan)), steps_(std::move(steps)) {}

absl::StatusOr<Launcher> Launcher::Create(Device& device, const v1::Executable& executable) {
  const v1::Plan& plan = executable.plan();
  const v1::Device& here = device.description();
  if (plan.target() != here.target().name() || plan.backend() != here.target().backend()) {
    return absl::FailedPreconditionError(absl::StrCat("the plan is for the target ", plan.target(),
                                                      ", but ", here.name(), " is ",
                                                      here.target().name()));
  }
  if (!StackSatisfies(here.stack(), plan.least_stack())) {
    return absl::FailedPreconditionError(
        absl::StrCat("the plan needs at least [", StackName(plan.least_stack()), "], but this is [",
                     StackName(here.stack()), "]; ask again with this machine's stack"));
  }
  std::vector<std::unique_ptr<LoadedStep>> steps;
  for (const v1::Step& step : plan.steps()) {
    const v1::Binary* binary = nullptr;
    if (step.has_kernel()) {
      ASSIGN_OR_RETURN(binary, FindBinary(executable, step.kernel().binary()));
    }
    ASSIGN_OR_RETURN(steps.emplace_back(), device.Load(step, binary));
  }
  return Launcher(plan, std::move(steps));
}

absl::StatusOr<int64_t> Launcher::WorkspaceBytes(absl::Span<const int64_t> sizes) const {
  RETURN_IF_ERROR(CheckCount("sizes", sizes.size(), plan_.sizes_size()));
  for (int i = 0; i < plan_.sizes_size(); ++i) {
    const v1::Plan::Size& size = plan_.sizes(i);
    if (sizes[i] < size.min() || sizes[i] > size.max()) {
      return Invalid(size.name(), " is ", sizes[i], ", but the plan takes ", size.min(), " to ",
                     size.max());
    }
  }
  const std::optional<int64_t> bytes = Evaluate(plan_.workspace_bytes(), sizes);
  if (!bytes) return Invalid("the workspace's size overflows at these sizes");
  return *bytes;
}

absl::Status Launcher::Launch(const LaunchArguments& arguments) const {
  ASSIGN_OR_RETURN(const int64_t workspace_bytes, WorkspaceBytes(arguments.sizes));
  RETURN_IF_ERROR(CheckCount("operands", arguments.operands.size(), plan_.operands_size()));
  RETURN_IF_ERROR(CheckCount("scalars", arguments.scalars.size(), plan_.scalars_size()));
  if (steps_.empty()) return absl::OkStatus();
  for (int i = 0; i < plan_.operands_size(); ++i) {
    const v1::Plan::Operand& operand = plan_.operands(i);
    if (arguments.operands[i] == nullptr && Evaluate(operand.bytes(), arguments.sizes) != 0) {
      return Invalid("the operand ", operand.name(), " is null");
    }
    if (!IsAligned(arguments.operands[i], operand.alignment_bytes())) {
      return Invalid("the operand ", operand.name(), " is not aligned to ",
                     operand.alignment_bytes(), " bytes; state its alignment in the problem");
    }
  }
  if (workspace_bytes > 0 &&
      (arguments.workspace == nullptr || arguments.workspace_bytes < workspace_bytes ||
       !IsAligned(arguments.workspace, kWorkspaceAlignment))) {
    return Invalid("the plan needs a workspace of ", workspace_bytes, " bytes, aligned to ",
                   kWorkspaceAlignment);
  }
  for (const std::unique_ptr<LoadedStep>& step : steps_) RETURN_IF_ERROR(step->Launch(arguments));
  return absl::OkStatus();
}

}  // namespace tilesmith
