// tilesmith results and tilesmith plan, which read what is stored.
#include "client/cli/results.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/output.h"
#include "client/formats/text.h"
#include "kernels/problem/data_type.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

absl::Status SavePlan(const Client& client, const std::string& plan_id,
                      const std::filesystem::path& directory) {
  if (absl::StrContains(plan_id, '/')) {
    return absl::InvalidArgumentError("it is no plan's ID; take plan_id from `tune --json`");
  }
  ASSIGN_OR_RETURN(const v1::Executable executable, client.GetPlan(plan_id));
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + directory.string());

  const std::filesystem::path path = directory / (plan_id + ".plan");
  std::ofstream file(path, std::ios::binary);
  file << executable.SerializeAsString();
  file.close();
  if (!file) return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Connection> OpenExisting(const ServerChoice& choice) {
  std::error_code error;
  if (!choice.database.empty() && !std::filesystem::exists(choice.database, error) && !error) {
    return absl::NotFoundError(absl::StrCat("--db: ", choice.database,
                                            " does not exist; `tilesmith tune --db` creates it"));
  }
  return Connection::Open(choice);
}

absl::StatusOr<v1::ListResultsRequest> ListRequestOf(const ResultsCommand& command) {
  v1::ListResultsRequest request;
  request.set_target(absl::AsciiStrToLower(command.target));
  request.set_operation(absl::AsciiStrToLower(command.operation));
  request.set_family(command.family);
  request.set_with_measurements(command.measurements);
  if (!command.dtype.empty()) {
    const absl::StatusOr<v1::DataType> dtype = ParseDataType(command.dtype);
    RETURN_IF_ERROR(At("--dtype", dtype.status()));
    request.set_dtype(*dtype);
  }
  return request;
}

absl::Status Run(const ResultsCommand& command) {
  ASSIGN_OR_RETURN(v1::ListResultsRequest request, ListRequestOf(command));
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  AnswerTable table;
  bool found = false;
  RETURN_IF_ERROR(connection.Use([&](const Client& client) -> absl::Status {
    do {
      ASSIGN_OR_RETURN(v1::ListResultsResponse page, client.ListResults(request));
      for (auto& result : *page.mutable_results()) {
        found = true;
        if (command.json) {
          std::cout << JsonLine(result);
          continue;
        }
        // Every stored result is cached, so the table need not say so.
        result.mutable_answer()->clear_cached();
        table.Add(result.problem(), result.answer(), result.answer().target());
        for (const v1::Measurement& measurement : result.measurements()) table.Add(measurement);
      }
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return absl::OkStatus();
  }));
  std::cout << table.Render();
  if (!found) PrintNote("No results match.");
  return absl::OkStatus();
}

absl::Status Run(const PlanCommand& command) {
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  for (const std::string& plan_id : command.plan_ids) {
    RETURN_IF_ERROR(At("plan " + Quoted(plan_id), connection.Use([&](const Client& client) {
      return SavePlan(client, plan_id, command.output_directory);
    })));
  }
  return absl::OkStatus();
}

}  // namespace tilesmith
