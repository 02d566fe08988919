#include "client/cli/connection.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/user_paths.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// Covers a server that is starting or ending, and so holds the lock but does not answer.
constexpr absl::Duration kAttachTimeout = absl::Seconds(15);
constexpr absl::Duration kLongestPause = absl::Milliseconds(100);
// Each other command on the database can be its server once.
constexpr int kMaxServerChanges = 1000;

}  // namespace

absl::StatusOr<std::string> AddressOf(const ServerChoice& choice) {
  if (!choice.address.empty()) return choice.address;
  ASSIGN_OR_RETURN(const std::filesystem::path database, DatabasePath(choice.database));
  return OwnerAddress(database);
}

absl::StatusOr<Connection> Connection::Open(const ServerChoice& choice) {
  Connection connection;
  ASSIGN_OR_RETURN(connection.address_, AddressOf(choice));
  ASSIGN_OR_RETURN(connection.credentials_,
                   CredentialsFor(connection.address_, choice.credentials));
  if (choice.address.empty()) {
    ASSIGN_OR_RETURN(connection.database_, DatabasePath(choice.database));
  }
  RETURN_IF_ERROR(connection.is_local() ? connection.Attach() : connection.TryToAttach());
  return connection;
}

absl::Status Connection::Use(absl::FunctionRef<absl::Status(const Client&)> calls) {
  for (int changes = 0;; ++changes) {
    absl::Status status = calls(*client_);
    if (!absl::IsUnavailable(status) || is_serving() || changes == kMaxServerChanges) return status;
    // A server that has begun to end still answers for a moment.
    absl::SleepFor(std::min(absl::Milliseconds(changes), kLongestPause));
    RETURN_IF_ERROR(Attach());
  }
}

absl::Status Connection::TryToAttach() {
  if (is_local() && !is_serving()) {
    auto server = Server::Start({.database = *database_});
    if (!absl::IsAlreadyExists(server.status())) {
      ASSIGN_OR_RETURN(server_, std::move(server));
    }
  }
  ASSIGN_OR_RETURN(client_, Client::Connect(address_, credentials_));
  return absl::OkStatus();
}

absl::Status Connection::Attach() {
  const absl::Time give_up = absl::Now() + kAttachTimeout;
  absl::Status status = TryToAttach();
  for (absl::Duration pause = absl::Milliseconds(2);
       absl::IsUnavailable(status) && absl::Now() < give_up; pause *= 2) {
    pause = std::min(pause, kLongestPause);
    absl::SleepFor(pause);
    status = TryToAttach();
  }
  if (!absl::IsUnavailable(status) || !is_local() || is_serving()) return status;
  return absl::UnavailableError(absl::StrCat("another process holds ", database_->string(),
                                             " but does not answer at ", address_,
                                             "; resume it or end it, or choose another --db"));
}

}  // namespace tilesmith
