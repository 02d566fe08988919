// The database as a file: its one true name, its lock and its permissions.
#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace tilesmith {

// "cannot ACTION PATH: cause". It is FAILED_PRECONDITION for every errno, so that EEXIST cannot
// pass for a lock that is held.
absl::Status FileError(std::string_view action, const std::filesystem::path& path,
                       int error = errno);

// The absolute path without symbolic links, whether or not the file exists yet.
absl::StatusOr<std::filesystem::path> ResolveDatabasePath(const std::filesystem::path& path);

// The file beside `database` whose name has `suffix` appended.
std::filesystem::path SideFile(const std::filesystem::path& database, std::string_view suffix);

// `path`, percent-encoded for a "file:" or "unix:" URI.
std::string UriPath(const std::filesystem::path& path);

// Creates the missing ones among `directory` and its parents, for their owner alone.
absl::Status CreatePrivateDirectories(const std::filesystem::path& directory);

// Creates the database as an empty file if it is missing, and closes it and its write-ahead log to
// other users. No connection of this process may have it open.
absl::Status MakePrivate(const std::filesystem::path& database);

// Has `fill` write an empty file aside, syncs it and gives it the name `path`. So the file is whole
// or absent, and only ever open to its owner. Unless `replace`, a name that is taken is refused.
absl::Status CreatePrivateFile(const std::filesystem::path& path,
                               absl::FunctionRef<absl::Status(const std::filesystem::path&)> fill,
                               bool replace = false);

// FAILED_PRECONDITION if `type`, as statfs gives it for `database`, is a network file system's.
// SQLite's log needs shared memory and locks that those do not keep.
absl::Status CheckFileSystem(const std::filesystem::path& database, uint32_t type);

// The right to be a database's server and only writer. It ends with this object or its process.
class DatabaseLock {
 public:
  // Takes a resolved path and does not wait. ALREADY_EXISTS means only that the lock is held,
  // by this process or another. Also fails as CheckFileSystem does.
  static absl::StatusOr<std::unique_ptr<DatabaseLock>> Acquire(
      const std::filesystem::path& database);

  DatabaseLock(const DatabaseLock&) = delete;
  DatabaseLock& operator=(const DatabaseLock&) = delete;
  ~DatabaseLock();

 private:
  explicit DatabaseLock(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace tilesmith
