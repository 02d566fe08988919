// The Tilesmith server: one database, its index and job queue, and the gRPC services over them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tilesmith {

struct ServerOptions {
  // Created if it is missing, as are its directories, private to their owner.
  std::filesystem::path database;
  // Where to listen beside the owner's socket. "127.0.0.1:PORT", "localhost:PORT" and "[::1]:PORT"
  // (port 0: any free one) get no workers' service. "unix:PATH" makes one more owner-only socket.
  std::vector<std::string> listen_addresses;
};

// The gRPC address ("unix:...") of the owner-only socket on which `database` is served, whether or
// not it exists or is served just now. Every spelling of one path gives the same address, and the
// path may be of any length.
absl::StatusOr<std::string> OwnerAddress(const std::filesystem::path& database);

// Serves from Start until it is destroyed. Thread-safe.
class Server {
 public:
  // Takes the database's lock without waiting, and returns once every address accepts calls.
  //   ALREADY_EXISTS       Only this: another server holds the lock. It answers at OwnerAddress(),
  //                        unless it is just starting or ending, so try both again in turn.
  //   INVALID_ARGUMENT     An address is malformed or lies beyond loopback.
  //   FAILED_PRECONDITION  The file is from a newer version or another program, or an address is
  //                        taken.
  //   DATA_LOSS            The file is corrupt.
  // A file that is refused is left as it was.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Ends open streams with UNAVAILABLE, then releases the lock. Unfinished jobs stay queued in the
  // database. Destroy a worker in the same process first, so that it does not try to reconnect.
  virtual ~Server() = default;

  // Equal to OwnerAddress(options.database).
  virtual const std::string& owner_address() const = 0;

  // The listen addresses as they were bound, in order, with port 0 replaced by the chosen one.
  virtual const std::vector<std::string>& bound_addresses() const = 0;
};

}  // namespace tilesmith
