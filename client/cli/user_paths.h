// Where a user's own files are kept, by the XDG base directory rules.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace tilesmith {

// `chosen`, or if that is empty $XDG_DATA_HOME/tilesmith/tilesmith.db.
absl::StatusOr<std::filesystem::path> DatabasePath(const std::string& chosen);

// $XDG_CACHE_HOME/tilesmith/binaries.
absl::StatusOr<std::filesystem::path> BinaryCachePath();

}  // namespace tilesmith
