#include "proto/channel.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace tilesmith {
namespace {

constexpr int kMaxResponseBytes = 256 << 20;
constexpr size_t kMaxCredentialsBytes = 1 << 20;

bool IsSocket(std::string_view address) { return absl::StartsWith(address, "unix:"); }

// Whether `text` has letters, digits or `marks`, and nothing else.
bool IsMadeOf(std::string_view text, std::string_view marks) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains(marks, letter);
  });
}

}  // namespace

absl::StatusOr<Credentials> ReadCredentials(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read the credentials " + path.string());
  std::string text(kMaxCredentialsBytes, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  const size_t line_end = std::min(text.find('\n'), text.size());
  const std::string_view token = absl::StripAsciiWhitespace({text.data(), line_end});
  const std::string_view rest = absl::StripAsciiWhitespace(std::string_view(text).substr(line_end));
  if (!token.starts_with(kTokenStart) || !IsMadeOf(token, "_") ||
      !(rest.empty() || absl::StrContains(rest, "-----BEGIN CERTIFICATE-----"))) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " holds no credentials; give a file that `tilesmith credentials` made"));
  }
  return Credentials{std::string(token), std::string(rest)};
}

absl::StatusOr<Credentials> CredentialsFor(std::string_view address, const std::string& file) {
  if (IsSocket(address)) return Credentials();
  if (!file.empty()) return ReadCredentials(file);
  const char* named = std::getenv(kCredentialsVariable);
  return named != nullptr && named[0] != '\0' ? ReadCredentials(named) : Credentials();
}

std::optional<HostPort> HostPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  HostPort parsed{.host = std::string(text.substr(0, colon))};
  const std::string_view port = text.substr(colon + 1);
  std::string_view host = parsed.host;
  const bool good_host = absl::ConsumePrefix(&host, "[")
                             ? absl::ConsumeSuffix(&host, "]") && IsMadeOf(host, ":.")
                             : IsMadeOf(host, ".-_");
  if (!good_host || !std::ranges::all_of(port, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(port, &parsed.port) || parsed.port > UINT16_MAX) {
    return std::nullopt;
  }
  return parsed;
}

bool HostPort::IsLoopback() const {
  return host == "127.0.0.1" || host == "localhost" || host == "[::1]";
}

std::string HostPort::LiteralHost() const { return host == "localhost" ? "127.0.0.1" : host; }

absl::Status CheckServerAddress(const std::string& address, const Credentials& credentials) {
  if (IsSocket(address)) return absl::OkStatus();
  const std::optional<HostPort> parsed = HostPort::Parse(address);
  if (!parsed.has_value()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", address, "\" is no server address; give unix:PATH or HOST:PORT"));
  }
  if (parsed->IsLoopback() || !credentials.certificate.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      address, " is beyond loopback, which needs TLS and a token; name the file that `tilesmith ",
      "credentials --host` made in --credentials or ", kCredentialsVariable));
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  // Otherwise a new connection inherits the back-off of an earlier one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(kMaxResponseBytes);
  std::shared_ptr<grpc::ChannelCredentials> transport = grpc::InsecureChannelCredentials();
  if (IsSocket(address)) return grpc::CreateCustomChannel(address, transport, arguments);

  if (!credentials.certificate.empty()) {
    transport = grpc::SslCredentials({.pem_root_certs = credentials.certificate});
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingPeriodMs);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  // With the scheme spelled out, no host's name can pass for one.
  const HostPort parsed = HostPort::Parse(address).value();
  return grpc::CreateCustomChannel(absl::StrCat("dns:///", parsed.LiteralHost(), ":", parsed.port),
                                   transport, arguments);
}

void AddToken(const Credentials& credentials, grpc::ClientContext& context) {
  if (credentials.token.empty()) return;
  context.AddMetadata(kTokenHeader, absl::StrCat(kTokenPrefix, credentials.token));
}

absl::Status NoServerError(const std::string& address, std::string_view cause) {
  return absl::UnavailableError(
      absl::StrCat("no server answers at ", address, "; check the address",
                   IsSocket(address) ? "" : " and the credentials",
                   ", or start one with `tilesmith serve` (", cause, ")"));
}

}  // namespace tilesmith
