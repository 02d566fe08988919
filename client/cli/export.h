// What `export` shares with `tune --pack`.
#pragma once

#include <set>
#include <string>

#include "absl/status/status.h"
#include "client/cli/commands.h"
#include "client/client.h"
#include "client/formats/shape_file.h"
#include "kernels/problem/problem.h"
#include "proto/pack.pb.h"

namespace tilesmith {

// Adds the problem with its answer, or each interval with its own, unless it is among `added`.
// NOT_FOUND if the answer has no plan.
absl::Status AddEntries(const Shape& shape, const v1::Answer& answer, std::set<ProblemKey>& added,
                        v1::PackContents& contents);

// Fetches the plans and binaries that the entries name.
absl::Status AddPlans(const Client& client, v1::PackContents& contents);

absl::Status CheckNotTheDatabase(const std::string& path, const ServerChoice& server);

}  // namespace tilesmith
