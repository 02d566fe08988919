// The database as a file: its one true name, its lock and its permissions.
#pragma once

#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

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

// The right to be a database's server and only writer. It ends with this object or its process.
class DatabaseLock {
 public:
  // Takes a resolved path and does not wait. ALREADY_EXISTS means only that the lock is held,
  // by this process or another.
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
