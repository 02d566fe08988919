// A worker: it leases jobs from a server, runs them on a Tuner and reports the results.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tuner/search/tuner.h"

namespace tilesmith {

struct WorkerOptions {
  // An owner-only socket of the server: "unix:...".
  std::string server_address;
  // How long Start keeps trying a server that is not there. Zero: it tries once.
  absl::Duration connect_timeout = absl::ZeroDuration();
  // Holds a lock file per GPU. All workers of a machine must agree on it, whoever runs them.
  std::filesystem::path gpu_lock_directory = "/tmp";
};

// Works on a thread of its own from Start until it is destroyed. When the server goes away, it
// finishes its job, reconnects with back-off for as long as it takes, and reports to whichever
// server then has the address. While a job runs it holds a lock on its GPU's UUID, so that two
// workers never measure on one GPU at once. Thread-safe.
class Worker {
 public:
  // Returns once the server has stored the tuner's target and stack, so that a Tune for that target
  // is accepted from then on. `tuner` must outlive the worker. UNAVAILABLE: no server answers at
  // the address. FAILED_PRECONDITION: the address does not offer the workers' service.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(Tuner& tuner, WorkerOptions options);

  // Stops, and waits for the candidate that is being measured, if any.
  virtual ~Worker() = default;

  // Asks the worker to stop, without waiting. A running job is abandoned after its current
  // candidate and goes back to the queue, at the cost of no attempt.
  virtual void Stop() = 0;
};

}  // namespace tilesmith
