// tilesmith serve and tilesmith worker.
#include <csignal>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/local_worker.h"
#include "client/cli/output.h"
#include "client/cli/user_paths.h"
#include "kernels/runtime/discovery.h"
#include "proto/status.h"
#include "server/server.h"

namespace tilesmith {
namespace {

// Holds back SIGINT and SIGTERM, in this thread and those that it starts, until Await.
class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // A second signal ends the process at once.
  void Await() const {
    int received = 0;
    sigwait(&signals_, &received);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
};

}  // namespace

absl::Status Run(const ServeCommand& command) {
  const StopSignal stop;
  ASSIGN_OR_RETURN(const std::filesystem::path database, DatabasePath(command.database));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Server> server,
      Server::Start({.database = database, .listen_addresses = command.listen_addresses}));
  for (const std::string& address : server->bound_addresses()) {
    PrintNote(absl::StrCat("Listening at ", address));
  }
  PrintNote(absl::StrCat("Serving ", database.string(), " at ", server->owner_address()));
  stop.Await();
  return absl::OkStatus();
}

absl::Status Run(const WorkerCommand& command) {
  const StopSignal stop;
  ASSIGN_OR_RETURN(const std::string address, AddressOf(command.server));
  RETURN_IF_ERROR(CheckServerAddress(address));
  std::vector<LocalWorker> workers;
  for (const std::string& device :
       command.devices.empty() ? std::vector{ListDevices().front()} : command.devices) {
    ASSIGN_OR_RETURN(workers.emplace_back(),
                     LocalWorker::Start(device, address, absl::Seconds(command.wait_seconds)));
    PrintNote(
        absl::StrCat("Working on ", DeviceLabel(workers.back().tuner->device()), " for ", address));
  }
  stop.Await();
  for (const LocalWorker& local : workers) local.worker->Stop();
  return absl::OkStatus();
}

}  // namespace tilesmith
