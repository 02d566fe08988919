#include "tuner/worker/binary_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <string>
#include <system_error>
#include <tuple>
#include <vector>

namespace tilesmith {

void TrimBinaryCache(const std::filesystem::path& directory, int64_t most_bytes) {
  constexpr size_t kHashLength = 64;
  // Each file's last use, size and path.
  std::vector<std::tuple<time_t, int64_t, std::string>> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    // What a killed compiler wrote aside has an ending after its hash.
    const std::string stem = entry->path().stem();
    struct stat status = {};
    if (stem.size() == kHashLength && stem.find_first_not_of("0123456789abcdef") == stem.npos &&
        lstat(entry->path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
      files.emplace_back(std::max(status.st_atime, status.st_mtime), status.st_size, entry->path());
    }
  }
  std::ranges::sort(files, std::greater());
  int64_t total = 0;
  for (const auto& [used, bytes, path] : files) {
    total += bytes;
    if (total > most_bytes) unlink(path.c_str());
  }
}

}  // namespace tilesmith
