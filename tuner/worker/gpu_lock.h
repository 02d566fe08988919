// Keeps two workers of one machine from measuring on one GPU at once.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"

namespace tilesmith {

// A lock on a file that is named for the GPU. It holds between threads, processes and users, and a
// process that dies lets go of it. For one thread at a time.
class GpuLock {
 public:
  // Opens the file without locking it. FAILED_PRECONDITION if that cannot be done. For an empty
  // `uuid`, which is the CPU's, there is no file and the lock is always free.
  static absl::StatusOr<std::unique_ptr<GpuLock>> Open(const std::filesystem::path& directory,
                                                       std::string_view uuid);

  GpuLock(const GpuLock&) = delete;
  GpuLock& operator=(const GpuLock&) = delete;
  ~GpuLock();

  // Waits for the lock. CANCELLED if it is taken and `stop` is notified.
  absl::Status Acquire(const absl::Notification& stop) const;
  void Release() const;

 private:
  explicit GpuLock(int descriptor) : descriptor_(descriptor) {}

  // Negative for the CPU.
  int descriptor_;
};

}  // namespace tilesmith
