// How clients and workers reach a server, and prove who they are.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace tilesmith {

// Names the file of a program's credentials.
inline constexpr char kCredentialsVariable[] = "TILESMITH_CREDENTIALS";

// A token travels in this header, after the prefix.
inline constexpr char kTokenHeader[] = "authorization";
inline constexpr std::string_view kTokenPrefix = "Bearer ";
// Every token starts so, which lets scanners for secrets find one.
inline constexpr std::string_view kTokenStart = "tilesmith_";

// Both ends of a TLS connection ping, since a peer across a network may vanish without closing it.
inline constexpr int kPingPeriodMs = 30'000;

// What `tilesmith credentials` hands out. Its file is the token on one line, then the certificate.
struct Credentials {
  std::string token;
  // PEM. With it the connection uses TLS, and trusts nothing else.
  std::string certificate;
};

// Errors name the file, and never quote it.
absl::StatusOr<Credentials> ReadCredentials(const std::filesystem::path& path);

// The credentials in `file`, or else in the file that kCredentialsVariable names, or else none.
// A Unix socket needs none, so nothing is read for it.
absl::StatusOr<Credentials> CredentialsFor(std::string_view address, const std::string& file = "");

// "HOST:PORT", where an IPv6 host is in brackets.
struct HostPort {
  // Nothing if `text` is not of that form.
  static std::optional<HostPort> Parse(std::string_view text);

  bool IsLoopback() const;
  // The host, with "localhost" as a number: no resolver gets to say where that is.
  std::string LiteralHost() const;

  std::string host;
  int port = 0;
};

// An address is "unix:PATH" or "HOST:PORT". Plans are code, so without a certificate the host must
// be 127.0.0.1, localhost or [::1]. INVALID_ARGUMENT otherwise.
absl::Status CheckServerAddress(const std::string& address, const Credentials& credentials = {});

// A connection of its own to a checked address, made on first use. Each call on it needs AddToken.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Credentials& credentials);

void AddToken(const Credentials& credentials, grpc::ClientContext& context);

// The error for a call that found no server. `cause` is gRPC's own account.
absl::Status NoServerError(const std::string& address, std::string_view cause);

}  // namespace tilesmith
