#include "client/cli/user_paths.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace tilesmith {
namespace {

absl::StatusOr<std::filesystem::path> UserPath(const char* variable, const char* under_home,
                                               const char* name) {
  // The rules have a relative path ignored.
  if (const char* base = std::getenv(variable); base != nullptr && base[0] == '/') {
    return std::filesystem::path(base) / "tilesmith" / name;
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && home[0] != '\0') {
    return std::filesystem::path(home) / under_home / "tilesmith" / name;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("there is no place for ", name, "; set HOME or ", variable));
}

}  // namespace

absl::StatusOr<std::filesystem::path> DatabasePath(const std::string& chosen) {
  if (!chosen.empty()) return std::filesystem::path(chosen);
  return UserPath("XDG_DATA_HOME", ".local/share", "tilesmith.db");
}

absl::StatusOr<std::filesystem::path> BinaryCachePath() {
  return UserPath("XDG_CACHE_HOME", ".cache", "binaries");
}

}  // namespace tilesmith
