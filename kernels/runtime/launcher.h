// The one launcher. Workers time plans through it and clients run them through it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/runtime/device.h"
#include "proto/plan.pb.h"

namespace tilesmith {

// A plan that is loaded on a device, which must outlive it. Thread-safe. A GEMM's operands are "a",
// "b" and "c", then those of "addend", "a_scale", "b_scale", "a2", "b2" and "group_ends" that it
// has.
class Launcher {
 public:
  // Checks the plan and its binaries' hashes, and loads them. FAILED_PRECONDITION if the plan is
  // for another target or needs newer software; INVALID_ARGUMENT if it is malformed.
  static absl::StatusOr<Launcher> Create(Device& device, const v1::Executable& executable);

  const v1::Plan& plan() const { return plan_; }

  // The workspace that a launch at these sizes needs.
  absl::StatusOr<int64_t> WorkspaceBytes(absl::Span<const int64_t> sizes = {}) const;

  // Checks the sizes, the operands' alignment and the workspace (INVALID_ARGUMENT), then enqueues
  // the plan's steps. Does not wait for a GPU, and is safe under stream capture.
  absl::Status Launch(const LaunchArguments& arguments) const;

 private:
  Launcher(v1::Plan plan, std::vector<std::unique_ptr<LoadedStep>> steps);

  v1::Plan plan_;
  std::vector<std::unique_ptr<LoadedStep>> steps_;
};

}  // namespace tilesmith
