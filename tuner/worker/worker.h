// A worker: it leases jobs from a server, runs them on a Tuner and reports the results.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/channel.h"
#include "tuner/search/tuner.h"

namespace tilesmith {

struct WorkerOptions {
  // An owner-only socket of the server, or a port and credentials with the role worker.
  std::string server_address;
  Credentials credentials;
  // How long Start keeps trying a server that is not there. Zero: it tries once.
  absl::Duration connect_timeout = absl::ZeroDuration();
  // Holds a lock file per GPU. All workers of a machine must agree on it, whoever runs them.
  std::filesystem::path gpu_lock_directory = "/tmp";
  // How long a job may go on after Stop.
  absl::Duration drain_time = absl::ZeroDuration();
  // The tuner's folder of compiled kernels, if any. It is trimmed to this size between jobs.
  std::filesystem::path binary_cache;
  int64_t binary_cache_bytes = int64_t{1} << 30;
};

// Works on a thread of its own from Start until it is destroyed. When the server goes away, it
// finishes its job, reconnects with back-off for as long as it takes, and reports to whichever
// server then has the address. While a job runs it holds a lock on its GPU's UUID, so that two
// workers never measure on one GPU at once. Thread-safe.
class Worker {
 public:
  // Returns once the server has stored the tuner's target and stack, so that a Tune for that target
  // is accepted from then on. `tuner` must outlive the worker. UNAVAILABLE: no server answers at
  // the address. UNAUTHENTICATED, PERMISSION_DENIED: the credentials are not a worker's. Also fails
  // as CheckServerAddress does.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(Tuner& tuner, WorkerOptions options);

  // Stops, and waits until the running job, if any, is finished or abandoned.
  virtual ~Worker() = default;

  // Asks the worker to stop, without waiting. It takes no more jobs. One that outlasts the drain
  // time is abandoned after its current candidate, and goes back to the queue at the cost of no
  // attempt.
  virtual void Stop() = 0;
};

}  // namespace tilesmith
