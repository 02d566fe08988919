// Launches an answer on the caller's own buffers and stream.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/launcher.h"
#include "proto/answer.pb.h"

namespace tilesmith {

// An answer's plan, or all the plans of its dispatch table, loaded on a device that must outlive
// it. Once loaded it needs no server. Thread-safe.
//
// `sizes` holds the ranged size if the problem has one, and is empty otherwise.
class Kernel {
 public:
  // Gets the plans from a Client or a Pack, and loads them. FAILED_PRECONDITION if the answer is
  // only a prediction, or if the device cannot run it.
  template <typename PlanSource>
  static absl::StatusOr<Kernel> Load(const PlanSource& source, Device& device,
                                     const v1::Answer& answer) {
    return LoadPlans([&](const std::string& id) { return source.GetPlan(id); }, device, answer);
  }

  // The workspace that a launch at these sizes needs.
  absl::StatusOr<int64_t> WorkspaceBytes(absl::Span<const int64_t> sizes = {}) const;

  // How much of the workspace's start that launch needs to be zero: its counters, or nothing.
  int64_t ZeroedBytes(absl::Span<const int64_t> sizes = {}) const;

  // Picks the plan for the sizes, and launches it as Launcher::Launch does.
  absl::Status Launch(const LaunchArguments& arguments) const;

 private:
  struct Entry {
    int64_t largest_size;
    Launcher launcher;
  };

  using PlanGetter = absl::FunctionRef<absl::StatusOr<v1::Executable>(const std::string& plan_id)>;

  Kernel() = default;
  static absl::StatusOr<Kernel> LoadPlans(PlanGetter get_plan, Device& device,
                                          const v1::Answer& answer);
  const Launcher& LauncherFor(absl::Span<const int64_t> sizes) const;

  // In rising order, and never empty.
  std::vector<Entry> table_;
};

}  // namespace tilesmith
