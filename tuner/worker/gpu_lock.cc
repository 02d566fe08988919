#include "tuner/worker/gpu_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace tilesmith {
namespace {

// A blocking flock could not be stopped, so a worker that finds the GPU taken looks again.
constexpr absl::Duration kRetryInterval = absl::Milliseconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<GpuLock>> GpuLock::Open(const std::filesystem::path& directory,
                                                       std::string_view uuid) {
  if (uuid.empty()) return std::unique_ptr<GpuLock>(new GpuLock(-1));
  const std::filesystem::path path =
      directory / absl::StrCat("tilesmith-", absl::StrReplaceAll(uuid, {{"/", "-"}}), ".lock");
  // Reading is enough for flock, so the file is empty and readable by all. In a sticky directory
  // O_CREAT is refused for another user's file, hence the second open.
  constexpr mode_t kReadable = S_IRUSR | S_IRGRP | S_IROTH;
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  int descriptor = open(path.c_str(), kFlags | O_CREAT | O_EXCL, kReadable);
  if (descriptor >= 0) {
    fchmod(descriptor, kReadable);
  } else if (errno == EEXIST) {
    descriptor = open(path.c_str(), kFlags);
  }
  if (descriptor < 0) {
    const std::string cause = std::generic_category().message(errno);
    return absl::FailedPreconditionError(
        absl::StrCat("cannot open the GPU's lock file ", path.string(), ": ", cause));
  }
  return std::unique_ptr<GpuLock>(new GpuLock(descriptor));
}

GpuLock::~GpuLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status GpuLock::Acquire(const absl::Notification& stop) const {
  while (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      return absl::InternalError(
          absl::StrCat("cannot lock the GPU: ", std::generic_category().message(errno)));
    }
    if (stop.WaitForNotificationWithTimeout(kRetryInterval)) {
      return absl::CancelledError("stopped while another worker had the GPU");
    }
  }
  return absl::OkStatus();
}

void GpuLock::Release() const {
  if (descriptor_ >= 0) flock(descriptor_, LOCK_UN);
}

}  // namespace tilesmith
