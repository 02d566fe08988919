// Writes a file so that readers, and a restart after a crash, see all of it or what was there.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace tilesmith {

// Writes aside, syncs and renames. It follows a link, and refuses to replace anything but a regular
// file. Errors start with the path.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilesmith
