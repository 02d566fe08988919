// tilesmith estimate.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/estimate_output.h"
#include "client/cli/inputs.h"
#include "client/cli/output.h"
#include "client/cli/user_paths.h"
#include "client/formats/message_file.h"
#include "client/formats/text.h"
#include "kernels/runtime/discovery.h"
#include "proto/status.h"
#include "server/estimator.h"

namespace tilesmith {
namespace {

using Reply = v1::EstimateResponse::Reply;

// Within the server's limit.
constexpr size_t kSubjectsPerCall = 1024;
constexpr int kTableDepth = 2;

// Asks the chosen server. Where that would create a database, it answers by itself instead.
class EstimateSource {
 public:
  absl::Status Open(const ServerChoice& choice) {
    if (choice.address.empty()) {
      const absl::StatusOr<std::filesystem::path> database = DatabasePath(choice.database);
      std::error_code error;
      if (!database.ok() || (!std::filesystem::exists(*database, error) && !error)) {
        if (!choice.database.empty()) {
          PrintNote(absl::StrCat("There is no ", choice.database, ", so all is predicted"));
        }
        return absl::OkStatus();
      }
    }
    ASSIGN_OR_RETURN(connection_, Connection::Open(choice));
    return absl::OkStatus();
  }

  // It has a reply for each subject.
  absl::StatusOr<v1::EstimateResponse> Ask(const v1::EstimateRequest& request) {
    if (!connection_) return estimator_.Estimate(request);
    v1::EstimateResponse response;
    RETURN_IF_ERROR(connection_->Use([&](const Client& client) {
      ASSIGN_OR_RETURN(response, client.Estimate(request));
      return absl::OkStatus();
    }));
    if (response.replies_size() == request.subjects_size()) return response;
    return absl::InternalError("the server left a problem unanswered");
  }

 private:
  std::optional<Connection> connection_;
  Fleet fleet_;
  Index index_;
  Estimator estimator_{fleet_, index_};
};

// A request with all but its subjects.
absl::StatusOr<v1::EstimateRequest> SettingsOf(const EstimateCommand& command) {
  v1::EstimateRequest request;
  v1::Scope& scope = *request.mutable_scope();
  scope.mutable_families()->Add(command.families.begin(), command.families.end());
  request.set_module_depth(command.depth.value_or(command.json ? 0 : kTableDepth));
  if (!command.target_file.empty()) {
    RETURN_IF_ERROR(ReadMessageFile(command.target_file, *request.mutable_described_target()));
  } else if (!command.target.empty()) {
    scope.set_target(absl::AsciiStrToLower(command.target));
  } else {
    ASSIGN_OR_RETURN(const v1::Device device, DescribeDevice(ListDevices().front()));
    PrintNote(absl::StrCat("Estimating for ", DeviceLabel(device), "; --target chooses another"));
    scope.set_target(device.target().name());
  }
  return request;
}

absl::Status EstimateOneGraph(const EstimateCommand& command, v1::EstimateRequest request) {
  v1::EstimateRequest::Subject& subject = *request.add_subjects();
  if (command.graph.empty()) {
    ASSIGN_OR_RETURN(ModelGraph model, GraphOf(command.model));
    subject.set_name(model.name);
    *subject.mutable_graph() = std::move(model.graph);
  } else {
    RETURN_IF_ERROR(ReadMessageFile(command.graph, *subject.mutable_graph()));
    subject.set_name(Printable(std::filesystem::path(command.graph).filename().string()));
  }
  EstimateSource source;
  RETURN_IF_ERROR(source.Open(command.server));
  ASSIGN_OR_RETURN(const v1::EstimateResponse response, source.Ask(request));
  const Reply& reply = response.replies(0);
  if (reply.has_error()) {
    if (command.json) std::cout << FailureLine(subject.name(), ToStatus(reply.error()));
    return At(command.graph.empty() ? command.model.config : command.graph,
              ToStatus(reply.error()));
  }
  const v1::Estimate& estimate = reply.estimate();
  if (command.json && !estimate.breakdown().uncounted().empty()) {
    PrintNote(UncountedNote(estimate.breakdown()));
  }
  std::cout << (command.json ? JsonLine(estimate)
                             : absl::StrCat(ModuleTable(estimate.breakdown()), "\n",
                                            GraphSummary(estimate)));
  return absl::OkStatus();
}

absl::Status EstimateProblems(const EstimateCommand& command, v1::EstimateRequest request) {
  ASSIGN_OR_RETURN(const std::vector<Shape> shapes, ShapesOf(command));
  EstimateSource source;
  RETURN_IF_ERROR(source.Open(command.server));
  EstimateTable table;
  size_t failures = 0;
  for (size_t first = 0; first < shapes.size(); first += kSubjectsPerCall) {
    const auto batch = absl::MakeConstSpan(shapes).subspan(first, kSubjectsPerCall);
    request.clear_subjects();
    for (const Shape& shape : batch) {
      v1::EstimateRequest::Subject& subject = *request.add_subjects();
      subject.set_name(NameOf(shape));
      *subject.mutable_problem() = shape.problem;
    }
    ASSIGN_OR_RETURN(const v1::EstimateResponse response, source.Ask(request));
    for (size_t i = 0; i < batch.size(); ++i) {
      const Reply& reply = response.replies(static_cast<int>(i));
      if (reply.has_error()) {
        ++failures;
        PrintError(At(PlaceOf(batch[i], command.file), ToStatus(reply.error())).message());
        if (command.json) std::cout << FailureLine(NameOf(batch[i]), ToStatus(reply.error()));
      } else if (command.json) {
        std::cout << JsonLine(reply.estimate());
      } else {
        table.Add(batch[i].name, batch[i].problem, reply.estimate());
      }
    }
  }
  std::cout << table.Render();
  if (failures == 0) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("no estimate for ", failures, " of ", shapes.size(), " problems"));
}

}  // namespace

absl::Status Run(const EstimateCommand& command) {
  if (command.CountGiven() + !command.graph.empty() != 1) {
    return absl::InvalidArgumentError(
        "give either one problem, as in `estimate gemm 4096x4096x4096`, or --file, --model or "
        "--graph");
  }
  ASSIGN_OR_RETURN(v1::EstimateRequest request, SettingsOf(command));
  return command.graph.empty() && command.model.config.empty()
             ? EstimateProblems(command, std::move(request))
             : EstimateOneGraph(command, std::move(request));
}

}  // namespace tilesmith
