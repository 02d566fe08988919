// What the commands that read stored results share.
#pragma once

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"

namespace tilesmith {

// A mistyped --db is an error here, and not a new database.
absl::StatusOr<Connection> OpenExisting(const ServerChoice& choice);

// The request for the first page of what the command's filters admit.
absl::StatusOr<v1::ListResultsRequest> ListRequestOf(const ResultsCommand& command);

}  // namespace tilesmith
