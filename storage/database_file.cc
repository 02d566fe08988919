#include "storage/database_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kOwnerOnly = S_IRUSR | S_IWUSR;
constexpr int kMaxLinks = 40;

constexpr std::array<std::pair<uint32_t, std::string_view>, 10> kNetworkFileSystems = {{
    {0x6969, "NFS"},
    {0x517b, "SMB"},
    {0xfe534d42, "SMB"},
    {0xff534d42, "SMB"},
    {0x00c36400, "CephFS"},
    {0x5346414f, "AFS"},
    {0x6b414653, "AFS"},
    {0x0bd00bd0, "Lustre"},
    {0x47504653, "GPFS"},
    {0x19830326, "BeeGFS"},
}};

absl::Status Sync(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("open", path);
  const absl::Cleanup closing = [descriptor] { close(descriptor); };
  return fsync(descriptor) == 0 ? absl::OkStatus() : FileError("sync", path);
}

}  // namespace

absl::Status FileError(std::string_view action, const fs::path& path, int error) {
  return absl::FailedPreconditionError(absl::StrCat("cannot ", action, " ", path.string(), ": ",
                                                    std::generic_category().message(error)));
}

absl::StatusOr<fs::path> ResolveDatabasePath(const fs::path& path) {
  if (path.empty()) return absl::InvalidArgumentError("the database path is empty; name a file");
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  // weakly_canonical stops at a link whose destination does not exist yet.
  for (int links = 0; !error && links < kMaxLinks; ++links) {
    resolved = fs::weakly_canonical(resolved, error);
    if (error) break;
    std::error_code absent;
    const fs::file_status status = fs::symlink_status(resolved, absent);
    if (fs::is_symlink(status)) {
      resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
    } else if (resolved.has_filename() && (fs::is_regular_file(status) || !fs::exists(status))) {
      return resolved;
    } else {
      return absl::FailedPreconditionError(
          absl::StrCat(path.string(), " is not a plain file; name a file for the database"));
    }
  }
  return FileError("resolve", path, error ? error.value() : ELOOP);
}

fs::path SideFile(const fs::path& database, std::string_view suffix) {
  return absl::StrCat(database.string(), suffix);
}

std::string UriPath(const fs::path& path) {
  std::string encoded;
  for (const char letter : path.native()) {
    if (absl::ascii_isalnum(letter) || absl::StrContains("/._-", letter)) {
      encoded.push_back(letter);
    } else {
      absl::StrAppend(&encoded, "%", absl::Hex(static_cast<uint8_t>(letter), absl::kZeroPad2));
    }
  }
  return encoded;
}

absl::Status CreatePrivateDirectories(const fs::path& directory) {
  fs::path prefix;
  for (const fs::path& name : directory) {
    prefix /= name;
    if (access(prefix.c_str(), F_OK) == 0) continue;
    if (mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) return FileError("create", prefix);
  }
  return absl::OkStatus();
}

absl::Status MakePrivate(const fs::path& database) {
  const int descriptor = open(database.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kOwnerOnly);
  if (descriptor < 0) return FileError("open", database);
  close(descriptor);
  // SQLite gives the side files that it creates later the database's own permissions.
  for (const char* suffix : {"", "-wal", "-shm"}) {
    const fs::path file = SideFile(database, suffix);
    if (chmod(file.c_str(), kOwnerOnly) != 0 && errno != ENOENT) return FileError("protect", file);
  }
  return absl::OkStatus();
}

absl::Status CreatePrivateFile(const fs::path& path,
                               absl::FunctionRef<absl::Status(const fs::path&)> fill,
                               bool replace) {
  if (!replace && access(path.c_str(), F_OK) == 0) return FileError("create", path, EEXIST);
  std::error_code error;
  const fs::path directory = fs::absolute(path, error).parent_path();
  if (error) return FileError("create", path, error.value());
  std::string aside = directory / ".tilesmith-partial-XXXXXX";
  const int descriptor = mkostemp(aside.data(), O_CLOEXEC);
  if (descriptor < 0) return FileError("create", path);
  close(descriptor);
  const absl::Cleanup removal = [&] { unlink(aside.c_str()); };
  RETURN_IF_ERROR(fill(aside));
  RETURN_IF_ERROR(Sync(aside));
  if ((replace ? rename : link)(aside.c_str(), path.c_str()) != 0) return FileError("create", path);
  return Sync(directory);
}

absl::Status CheckFileSystem(const fs::path& database, uint32_t type) {
  for (const auto& [known, name] : kNetworkFileSystems) {
    if (type != known) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(database.string(), " is on a network file system (", name,
                     "), where it could be corrupted; give --db a file on a local disk"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<DatabaseLock>> DatabaseLock::Acquire(const fs::path& database) {
  RETURN_IF_ERROR(CreatePrivateDirectories(database.parent_path()));
  if (struct statfs system = {}; statfs(database.parent_path().c_str(), &system) == 0) {
    RETURN_IF_ERROR(CheckFileSystem(database, static_cast<uint32_t>(system.f_type)));
  }
  // A file of its own, because closing any descriptor of the database would drop SQLite's POSIX
  // locks on it. It is never removed, since two servers could then lock two different files.
  const fs::path path = SideFile(database, ".lock");
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kOwnerOnly);
  if (descriptor < 0) return FileError("open", path);
  std::unique_ptr<DatabaseLock> lock(new DatabaseLock(descriptor));

  // Whoever holds the lock is trusted to hand out plans, which are code.
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return FileError("examine", path);
  if (status.st_uid != geteuid()) {
    return absl::FailedPreconditionError(absl::StrCat(
        path.string(), " belongs to another user; name a database of your own, or their server"));
  }
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FileError("lock", path);
  return absl::AlreadyExistsError(absl::StrCat("another server is using ", database.string(),
                                               "; connect to it, or stop it first"));
}

DatabaseLock::~DatabaseLock() {
  // A child between fork and exec shares the descriptor, so closing alone might not unlock.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace tilesmith
