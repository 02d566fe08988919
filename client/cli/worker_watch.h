// Sees to it that a `tune` never waits for long on a target that has no worker.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/connection.h"
#include "client/cli/local_worker.h"
#include "client/client.h"

namespace tilesmith {

// On a database it starts a worker in this process, but only when something must be measured and
// nobody else's worker is there. Otherwise it can only wait, and gives up after `patience`.
class WorkerWatch {
 public:
  // `device` is one of the target here, or empty. `connection` must outlive the watch.
  WorkerWatch(const Connection& connection, std::string target, std::string device,
              absl::Duration patience);

  // Call before each Tune, which is refused for a target that never had a worker.
  absl::Status Introduce(const Client& client);

  // Call at the first miss. Unlike Check it never gives up, since cached answers may yet follow.
  absl::Status StartWorkerIfNeeded(const Client& client);

  // Call now and then while a job is waiting. FAILED_PRECONDITION: no worker is going to come.
  absl::Status Check(const Client& client);

 private:
  absl::StatusOr<v1::ListTargetsResponse::Entry> Ask(const Client& client) const;
  absl::Status HandleAbsence();
  bool CanStartWorker() const;

  const Connection& connection_;
  const std::string target_;
  const std::string device_;
  const absl::Duration patience_;
  std::optional<absl::Time> absent_since_;
  std::optional<LocalWorker> worker_;
};

}  // namespace tilesmith
