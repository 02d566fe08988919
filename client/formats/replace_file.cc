#include "client/formats/replace_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "client/formats/text.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;

absl::Status Replace(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  const bool exists = fs::exists(path, error);
  if (exists && !fs::is_regular_file(path, error)) {
    return absl::InvalidArgumentError("it is no regular file; give a file's name");
  }
  const fs::path destination = exists ? fs::canonical(path, error) : path;
  if (error) return absl::ErrnoToStatus(error.value(), "cannot write it");

  const fs::path aside =
      destination.parent_path() / absl::StrCat(".tilesmith-", std::random_device()(), ".partial");
  std::FILE* file = std::fopen(aside.c_str(), "wbxe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot write it");
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) == 0 && written && std::rename(aside.c_str(), destination.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int cause = errno;
  fs::remove(aside, error);
  return absl::ErrnoToStatus(cause, "cannot write it");
}

}  // namespace

absl::Status ReplaceFile(const fs::path& path, std::string_view bytes) {
  return At(path.string(), Replace(path, bytes));
}

}  // namespace tilesmith
