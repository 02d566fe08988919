// Where a server may listen.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/channel.h"

namespace tilesmith {

// Either a Unix socket or a port.
struct ListenAddress : HostPort {
  // Absolute. Empty for a port.
  std::filesystem::path socket;

  // As gRPC takes it.
  std::string ToString() const;
};

// INVALID_ARGUMENT if `text` is malformed or if it lies beyond loopback and the server has no TLS.
absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text, bool has_tls = false);

// FAILED_PRECONDITION.
absl::Status PortTakenError(const HostPort& address);

// The socket on which `database` is served. It lies beside the database, or, if that path is too
// long for a socket, in a private directory under /tmp, which this creates. FAILED_PRECONDITION if
// another user has taken its place.
absl::StatusOr<ListenAddress> OwnerSocket(const std::filesystem::path& database);

}  // namespace tilesmith
