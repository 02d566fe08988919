// A directory for one test's files.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/log/check.h"

namespace tilesmith {

// It lies under /tmp, since the path of Bazel's own is too long for a socket.
class ScratchDirectory {
 public:
  ScratchDirectory() { CHECK(mkdtemp(path_.data()) != nullptr); }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() { std::filesystem::remove_all(path_); }

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::string path_ = "/tmp/tilesmith-test-XXXXXX";
};

}  // namespace tilesmith
