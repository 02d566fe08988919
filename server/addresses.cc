#include "server/addresses.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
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

absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text) {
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
  const size_t colon = text.rfind(':');
  const std::string_view port = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  if (!std::ranges::all_of(port, absl::ascii_isdigit) || !absl::SimpleAtoi(port, &address.port) ||
      address.port > std::numeric_limits<uint16_t>::max()) {
    return bad("give 127.0.0.1:PORT or unix:PATH");
  }
  address.host = text.substr(0, colon);
  if (address.host != "127.0.0.1" && address.host != "localhost" && address.host != "[::1]") {
    return bad("the server listens on loopback only; give 127.0.0.1, localhost or [::1]");
  }
  return address;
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
