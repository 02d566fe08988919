// The seam between a search and the device that it measures on.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/runtime/compiler.h"
#include "proto/measurement.pb.h"
#include "proto/plan.pb.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// All methods block. Whatever a candidate does, the result is a measurement, which names no config.
// RESOURCE_EXHAUSTED: the device lacks memory just now. Any other error: the device is broken.
class Measurer {
 public:
  virtual ~Measurer() = default;

  // Sets the problem for the calls that follow, until Release frees its memory.
  virtual absl::Status Prepare(const v1::Problem& problem) = 0;
  virtual void Release() = 0;

  // These three are as Examiner's.
  virtual absl::StatusOr<std::vector<v1::Config>> Suggest(const v1::Plan& plan) = 0;
  virtual absl::StatusOr<v1::Measurement> Screen(const v1::Executable& executable,
                                                 double best_us) = 0;
  virtual absl::StatusOr<std::vector<v1::Measurement>> Final(
      absl::Span<const v1::Executable> executables) = 0;
};

// Measures in a child process, which it starts at once with `command` and restarts after any fault.
// A candidate is blamed for a crash or a hang only when it fails alone in a fresh child. The
// compiler, which makes the harness's kernels, must outlive the measurer.
absl::StatusOr<std::unique_ptr<Measurer>> CreateChildMeasurer(std::vector<std::string> command,
                                                              v1::Target target,
                                                              Compiler& compiler);

}  // namespace tilesmith
