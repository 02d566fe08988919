#include "server/addresses.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <optional>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/identity.h"
#include "proto/status.h"
#include "storage/database_file.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

// Whoever answers on the socket hands out plans, which are code.
absl::Status CheckOursIfPresent(const fs::path& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) return absl::OkStatus();
  const bool open_directory =
      S_ISDIR(status.st_mode) && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0;
  if (status.st_uid == geteuid() && !open_directory) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      path.string(), " is not private to this user; remove it, or name a database of your own"));
}

}  // namespace

std::string ListenAddress::ToString() const {
  return socket.empty() ? absl::StrCat(host, ":", port) : absl::StrCat("unix:", UriPath(socket));
}

absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text, bool has_tls) {
  const auto bad = [text](const auto&... parts) {
    return absl::InvalidArgumentError(absl::StrCat("cannot listen on \"", text, "\": ", parts...));
  };
  ListenAddress address;
  if (absl::ConsumePrefix(&text, "unix:")) {
    std::error_code error;
    address.socket = fs::absolute(absl::StripPrefix(text, "//"), error).lexically_normal();
    if (error || !address.socket.has_filename() ||
        address.socket.native().size() > kMaxSocketPath) {
      return bad("give a file whose absolute path has at most ", kMaxSocketPath, " bytes");
    }
    return address;
  }
  const std::optional<HostPort> parsed = HostPort::Parse(text);
  if (!parsed.has_value()) return bad("give HOST:PORT or unix:PATH");
  if (!parsed->IsLoopback() && !has_tls) {
    return bad("beyond loopback it takes TLS and tokens; make them with `tilesmith credentials ",
               "FOLDER --host NAME` and add --credentials FOLDER/server, or give 127.0.0.1:PORT");
  }
  static_cast<HostPort&>(address) = *parsed;
  return address;
}

absl::Status PortTakenError(const HostPort& address) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", address.host, ":", address.port,
                   ": it is taken, or not this machine's; choose another address or port"));
}

absl::StatusOr<ListenAddress> OwnerSocket(const fs::path& database) {
  ASSIGN_OR_RETURN(const fs::path resolved, ResolveDatabasePath(database));
  ListenAddress address;
  address.socket = SideFile(resolved, ".sock");
  if (address.socket.native().size() > kMaxSocketPath) {
    // Not TMPDIR, since every process must arrive at the same place.
    const fs::path directory = absl::StrCat("/tmp/tilesmith-", geteuid());
    RETURN_IF_ERROR(CreatePrivateDirectories(directory));
    RETURN_IF_ERROR(CheckOursIfPresent(directory));
    address.socket = SideFile(directory / ContentHash(resolved.native()).substr(0, 32), ".sock");
  }
  RETURN_IF_ERROR(CheckOursIfPresent(address.socket));
  return address;
}

}  // namespace tilesmith
