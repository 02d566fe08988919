// tilesmith export.
#include "client/cli/export.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/inputs.h"
#include "client/cli/output.h"
#include "client/cli/results.h"
#include "client/cli/user_paths.h"
#include "client/formats/answer_csv.h"
#include "client/formats/inductor_table.h"
#include "client/formats/replace_file.h"
#include "client/formats/text.h"
#include "client/pack.h"
#include "kernels/problem/problem.h"
#include "kernels/runtime/discovery.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// Within the server's limit, even if each is a dispatch table.
constexpr size_t kQueriesPerCall = 512;

using Entry = v1::PackContents::Entry;
using ShapesByTarget = std::map<std::string, std::vector<Shape>>;

// What is to be exported, before the server is asked.
struct Selection {
  // Empty: every stored problem that `filters` admit.
  std::vector<Shape> shapes;
  v1::ListResultsRequest filters;
  // Empty: all.
  std::set<std::string> targets;
  // Without its target.
  v1::Scope scope;
};

absl::StatusOr<Selection> SelectionOf(const ExportCommand& command) {
  Selection selection;
  const std::string dtype = command.model.config.empty() ? command.model.dtype : "";
  if (command.CountGiven() > 0) {
    if (!dtype.empty() || !command.operation_filter.empty()) {
      return absl::InvalidArgumentError(
          "--operation and --dtype choose among all that is stored; give them or problems");
    }
    ASSIGN_OR_RETURN(selection.shapes, ShapesOf(command));
  }
  ResultsCommand filters;
  filters.operation = command.operation_filter;
  filters.dtype = dtype;
  filters.family = command.family;
  ASSIGN_OR_RETURN(selection.filters, ListRequestOf(filters));

  for (const std::string& target : command.targets) {
    selection.targets.insert(absl::AsciiStrToLower(target));
  }
  if (!command.device.empty() || (command.targets.empty() && !selection.shapes.empty())) {
    const std::string name = command.device.empty() ? ListDevices().front() : command.device;
    const absl::StatusOr<v1::Device> device = DescribeDevice(name);
    RETURN_IF_ERROR(At("--device", device.status()));
    PrintNote("Exporting for " + DeviceLabel(*device));
    selection.scope = ScopeOf(*device);
    selection.targets = {selection.scope.target()};
  }
  if (!command.family.empty()) selection.scope.add_families(command.family);
  return selection;
}

absl::Status AddStoredShapes(const Client& client, v1::ListResultsRequest request,
                             ShapesByTarget& shapes) {
  do {
    ASSIGN_OR_RETURN(const v1::ListResultsResponse page, client.ListResults(request));
    for (const v1::ListResultsResponse::Result& result : page.results()) {
      ASSIGN_OR_RETURN(shapes[result.answer().target()].emplace_back().problem,
                       Canonicalize(result.problem()));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  if (shapes.empty() || (!request.target().empty() && !shapes.contains(request.target()))) {
    return At(request.target(),
              absl::NotFoundError("no results match; `tilesmith results` lists what is stored"));
  }
  return absl::OkStatus();
}

absl::StatusOr<ShapesByTarget> ChooseShapes(const Client& client, const Selection& selection) {
  ShapesByTarget shapes;
  v1::ListResultsRequest request = selection.filters;
  if (selection.targets.empty()) RETURN_IF_ERROR(AddStoredShapes(client, request, shapes));
  for (const std::string& target : selection.targets) {
    if (selection.shapes.empty()) {
      request.set_target(target);
      RETURN_IF_ERROR(AddStoredShapes(client, request, shapes));
    } else {
      shapes[target] = selection.shapes;
    }
  }
  return shapes;
}

// Adds the answer that `tune` would give for each shape, once for each problem.
absl::Status AddAnswers(const Client& client, const v1::Scope& scope,
                        const std::vector<Shape>& shapes, const std::string& file,
                        v1::PackContents& contents) {
  std::set<ProblemKey> added;
  for (size_t start = 0; start < shapes.size(); start += kQueriesPerCall) {
    const auto batch = absl::MakeSpan(shapes).subspan(start, kQueriesPerCall);
    v1::LookupRequest request;
    *request.mutable_scope() = scope;
    for (const Shape& shape : batch) *request.add_queries()->mutable_problem() = shape.problem;
    ASSIGN_OR_RETURN(const v1::LookupResponse response, client.Lookup(request));
    if (response.replies_size() != batch.size()) {
      return absl::InternalError("the server left a problem unanswered");
    }
    for (size_t i = 0; i < batch.size(); ++i) {
      const v1::LookupResponse::Reply& reply = response.replies(i);
      RETURN_IF_ERROR(At(absl::StrCat(PlaceOf(batch[i], file), " on ", scope.target()),
                         reply.has_error()
                             ? ToStatus(reply.error())
                             : AddEntries(batch[i], reply.answer(), added, contents)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::PackContents> Gather(const Client& client, const ExportCommand& command,
                                        const Selection& selection) {
  ASSIGN_OR_RETURN(const ShapesByTarget shapes, ChooseShapes(client, selection));
  v1::PackContents contents;
  v1::Scope scope = selection.scope;
  for (const auto& [target, its_shapes] : shapes) {
    scope.set_target(target);
    RETURN_IF_ERROR(AddAnswers(client, scope, its_shapes, command.file, contents));
  }
  if (!command.pack.empty()) RETURN_IF_ERROR(AddPlans(client, contents));
  return contents;
}

absl::StatusOr<std::string> Encode(const ExportCommand& command, const v1::PackContents& contents) {
  if (!command.pack.empty()) return EncodePack(contents);
  if (!command.csv.empty()) return AnswersAsCsv(contents);
  if (!command.inductor.empty()) return AnswersAsInductorTable(contents);
  std::string lines;
  for (const Entry& entry : contents.entries()) lines += JsonLine(entry);
  return lines;
}

}  // namespace

absl::Status AddEntries(const Shape& shape, const v1::Answer& answer, std::set<ProblemKey>& added,
                        v1::PackContents& contents) {
  const auto add = [&](const v1::Problem& problem, const v1::Answer& part) -> absl::Status {
    if (part.plan_id().empty()) {
      return absl::NotFoundError("it has no measured answer; run `tilesmith tune` on it first");
    }
    ASSIGN_OR_RETURN(v1::Problem canonical, Canonicalize(problem));
    if (!added.insert(KeyOf(canonical)).second) return absl::OkStatus();
    Entry& entry = *contents.add_entries();
    *entry.mutable_problem() = std::move(canonical);
    *entry.mutable_answer() = part;
    entry.mutable_answer()->set_name(shape.name);
    return absl::OkStatus();
  };
  if (answer.intervals().empty()) return add(shape.problem, answer);
  for (const v1::Answer::Interval& interval : answer.intervals()) {
    v1::Problem part = shape.problem;
    *part.mutable_range() = interval.range();
    RETURN_IF_ERROR(add(part, interval.answer()));
  }
  return absl::OkStatus();
}

absl::Status AddPlans(const Client& client, v1::PackContents& contents) {
  for (const Entry& entry : contents.entries()) {
    const std::string& id = entry.answer().plan_id();
    if (contents.plans().contains(id)) continue;
    ASSIGN_OR_RETURN(const v1::Executable executable, client.GetPlan(id));
    (*contents.mutable_plans())[id] = executable.plan();
    for (const v1::Binary& binary : executable.binaries()) {
      (*contents.mutable_binaries())[binary.hash()] = binary.code();
    }
  }
  return absl::OkStatus();
}

absl::Status CheckNotTheDatabase(const std::string& path, const ServerChoice& server) {
  if (!server.address.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::filesystem::path database, DatabasePath(server.database));
  std::error_code error;
  if (!std::filesystem::equivalent(path, database, error)) return absl::OkStatus();
  return At(path, absl::InvalidArgumentError("it is the database; export to another file"));
}

absl::Status Run(const ExportCommand& command) {
  std::vector paths = {command.pack, command.csv, command.jsonl, command.inductor};
  std::erase(paths, "");
  if (paths.size() != 1) {
    return absl::InvalidArgumentError(
        "give one of --pack, --csv, --jsonl and --inductor, with a file's name");
  }
  const std::string& path = paths.front();
  ASSIGN_OR_RETURN(const Selection selection, SelectionOf(command));
  ASSIGN_OR_RETURN(Connection connection, OpenExisting(command.server));
  RETURN_IF_ERROR(CheckNotTheDatabase(path, command.server));
  v1::PackContents contents;
  RETURN_IF_ERROR(connection.Use([&](const Client& client) -> absl::Status {
    ASSIGN_OR_RETURN(contents, Gather(client, command, selection));
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const std::string bytes, Encode(command, contents));
  RETURN_IF_ERROR(ReplaceFile(path, bytes));
  if (!command.inductor.empty()) return absl::OkStatus();
  const int count = contents.entries_size();
  PrintNote(absl::StrCat("Wrote ", count, count == 1 ? " answer to " : " answers to ", path));
  return absl::OkStatus();
}

}  // namespace tilesmith
