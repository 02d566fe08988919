// The commands of those who run a server: credentials, status, cancel, prune and backup.
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/results.h"
#include "client/cli/user_paths.h"
#include "client/formats/text.h"
#include "proto/status.h"
#include "server/credentials.h"
#include "server/server.h"

namespace tilesmith {
namespace {

absl::Status AddAndAnnounce(const std::string& folder, const Identity& identity) {
  RETURN_IF_ERROR(AddCaller(folder, identity));
  PrintNote(absl::StrCat("Made ", CredentialsFile(folder, identity.name).string(),
                         ", with the role ", NameOf(identity.role)));
  return absl::OkStatus();
}

Table JobTable(const char* heading) {
  return Table({{heading},
                {"interactive", true},
                {"background", true},
                {"running", true},
                {"parked", true}});
}

std::vector<std::string> JobRow(const std::string& name, const v1::JobCounts& jobs) {
  return {name, absl::StrCat(jobs.interactive()), absl::StrCat(jobs.background()),
          absl::StrCat(jobs.running()), absl::StrCat(jobs.parked())};
}

void Print(const v1::GetStatusResponse& status) {
  Table stacks({{"target"}, {"workers", true}, {"results", true}, {"state"}, {"stack"}});
  Table targets = JobTable("jobs for");
  for (const auto& target : status.targets()) {
    targets.Add(JobRow(target.target(), target.jobs()));
    for (const auto& stack : target.stacks()) {
      stacks.Add({target.target(), absl::StrCat(stack.workers()), absl::StrCat(stack.results()),
                  stack.stale() ? "stale" : "", stack.stack()});
    }
  }
  Table callers = JobTable("jobs of");
  for (const auto& caller : status.callers()) callers.Add(JobRow(caller.caller(), caller.jobs()));
  Table parked({{"parked"}, {"target"}, {"seconds left", true}, {"reason"}});
  for (const auto& job : status.parked_jobs()) {
    parked.Add(
        {ProblemLabel(job.problem()), job.target(), Figure(job.seconds_left()), job.reason()});
  }
  Table regressions(
      {{"regression"}, {"target"}, {"families"}, {"us", true}, {"before", true}, {"stack"}});
  for (const v1::Regression& row : status.regressions()) {
    regressions.Add({ProblemLabel(row.problem()), row.target(), row.families(), Figure(row.us()),
                     Figure(row.earlier_us()), row.stack()});
  }
  std::cout << "uptime " << absl::Seconds(static_cast<int64_t>(status.uptime_seconds()))
            << ", memory " << (status.resident_bytes() >> 20) << " MiB, database "
            << (status.database_bytes() >> 20) << " MiB, hits " << status.hits() << ", misses "
            << status.misses() << ", regressions " << status.regression_count() << "\n";
  for (const Table* table : {&stacks, &targets, &callers, &parked, &regressions}) {
    if (const std::string text = table->Render(); !text.empty()) std::cout << "\n" << text;
  }
}

}  // namespace

absl::Status Run(const CredentialsCommand& command) {
  if (!command.revoke.empty()) return At("--revoke", RevokeCaller(command.folder, command.revoke));
  if (!command.add.empty()) {
    const absl::StatusOr<Role> role = ParseRole(command.role);
    RETURN_IF_ERROR(At("--role", role.status()));
    return At("--add", AddAndAnnounce(command.folder, {command.add, *role}));
  }
  RETURN_IF_ERROR(CreateServerFolder(command.folder, command.hosts));
  PrintNote(
      absl::StrCat("Made ", ServerFolder(command.folder).string(), ", for `serve --credentials`"));
  for (const Identity& identity : {Identity{"admin", Role::kAdmin},
                                   {"worker", Role::kWorker},
                                   {"team", Role::kTune},
                                   {"monitor", Role::kRead}}) {
    RETURN_IF_ERROR(AddAndAnnounce(command.folder, identity));
  }
  return absl::OkStatus();
}

absl::Status Run(const StatusCommand& command) {
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  if (connection.is_serving()) PrintNote("No server is running. This is what its database holds.");
  return connection.Use([&](const Client& client) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
    if (command.json) {
      std::cout << JsonLine(status);
    } else {
      Print(status);
    }
    return absl::OkStatus();
  });
}

absl::Status Run(const CancelCommand& command) {
  if (!command.all && command.target.empty() && command.caller.empty()) {
    return absl::InvalidArgumentError("say which jobs: give --target, --caller or --all");
  }
  v1::CancelJobsRequest request;
  request.set_target(absl::AsciiStrToLower(command.target));
  request.set_caller(command.caller);
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  return connection.Use([&](const Client& client) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::CancelJobsResponse response, client.CancelJobs(request));
    PrintNote(absl::StrCat("Jobs cancelled: ", response.cancelled()));
    return absl::OkStatus();
  });
}

absl::Status Run(const PruneCommand& command) {
  v1::PruneSamplesRequest request;
  request.set_older_than_seconds(command.days * absl::ToDoubleSeconds(absl::Hours(24)));
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  int64_t pruned = 0;
  RETURN_IF_ERROR(connection.Use([&](const Client& client) -> absl::Status {
    do {
      ASSIGN_OR_RETURN(const v1::PruneSamplesResponse response, client.PruneSamples(request));
      pruned += response.pruned();
      request.set_after(response.next());
    } while (request.after() != 0);
    return absl::OkStatus();
  }));
  PrintNote(absl::StrCat("Measurements pruned: ", pruned));
  return absl::OkStatus();
}

absl::Status Run(const BackupCommand& command) {
  ASSIGN_OR_RETURN(const std::filesystem::path database, DatabasePath(command.database));
  return BackUpDatabase(database, command.copy);
}

}  // namespace tilesmith
