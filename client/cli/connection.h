// A command's way to its server, which may be the command itself.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/client.h"
#include "server/server.h"

namespace tilesmith {

// The address at which the chosen server answers, if it runs.
absl::StatusOr<std::string> AddressOf(const ServerChoice& choice);

// Given a database, it takes the lock and serves it, or else becomes a client of the lock's holder.
class Connection {
 public:
  // Fails at once if nothing answers at a chosen address.
  static absl::StatusOr<Connection> Open(const ServerChoice& choice);

  // Runs `calls`, and runs it again each time that it returns UNAVAILABLE: after taking the
  // database over, or after finding the server's successor.
  absl::Status Use(absl::FunctionRef<absl::Status(const Client&)> calls);

  const std::string& address() const { return address_; }
  // A database was chosen, and not an address.
  bool is_local() const { return database_.has_value(); }
  bool is_serving() const { return server_ != nullptr; }

 private:
  Connection() = default;
  absl::Status TryToAttach();
  absl::Status Attach();

  std::string address_;
  Credentials credentials_;
  std::optional<std::filesystem::path> database_;
  std::unique_ptr<Server> server_;
  std::optional<Client> client_;
};

}  // namespace tilesmith
