// Bounds the folder in which a worker's compiler keeps its binaries.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tilesmith {

// Removes the binaries that were used longest ago, until the rest take at most `most_bytes`. It
// touches only files that are named by a hash, and is safe beside compilers and other trims: a
// binary that is gone is compiled again. So it ignores failures.
void TrimBinaryCache(const std::filesystem::path& directory, int64_t most_bytes);

}  // namespace tilesmith
