// Verifies and times candidates for one problem, in the calling process.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/measurement.pb.h"
#include "tuner/measure/workload.h"

namespace tilesmith {

// A candidate's failure is the outcome of its measurement, which names no config. An error means
// that the device is broken or out of memory.
class Examiner {
 public:
  // Takes a canonical problem that is not empty. The harness must outlive the examiner.
  static absl::StatusOr<std::unique_ptr<Examiner>> Create(Harness& harness,
                                                          const v1::Problem& problem);

  // What the library of the plan's last step suggests. None if it refuses the problem.
  absl::StatusOr<std::vector<LibrarySettings>> Suggest(const v1::Plan& plan);

  // Verifies at the timed size and times briefly. One that is far behind `best_us` is launched
  // once.
  absl::StatusOr<v1::Measurement> Screen(const v1::Executable& executable, double best_us);

  // Verifies at all of VerifiedSizes, times in interleaved rounds, and verifies again.
  absl::StatusOr<std::vector<v1::Measurement>> Final(
      absl::Span<const v1::Executable* const> executables);

 private:
  struct Entrant;

  Examiner(Harness& harness, v1::Problem problem, std::unique_ptr<Workload> workload);

  absl::StatusOr<Entrant> Load(const v1::Executable& executable);
  // The launches cycle through the operand sets, and the last one takes the first set.
  absl::Status Enqueue(const Launcher& launcher, const Workload& workload, int launches,
                       Stream stream) const;
  // These do nothing to an entrant that has failed.
  absl::Status Verify(Entrant& entrant, Workload& workload, int launches = 1);
  absl::Status VerifyHarshly(Entrant& entrant);
  absl::Status Record(Entrant& entrant, double least_us);
  absl::Status TimeInRounds(std::vector<Entrant>& entrants);

  Harness& harness_;
  const v1::Problem problem_;
  std::unique_ptr<Workload> workload_;
  // Null unless the problem HasHarshInputs.
  std::unique_ptr<Workload> harsh_;
  GuardedWorkspace workspace_;
  const double rest_share_;
};

}  // namespace tilesmith
