// A listening Unix socket that only its owner can ever reach. gRPC's own would be open to others
// from its creation until a chmod.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"

namespace tilesmith {

// Accepts connections on a thread of its own until it is destroyed, and then removes its file.
class PrivateSocket {
 public:
  // Owns the descriptor that it is given, which is non-blocking.
  using OnConnection = std::function<void(int descriptor)>;

  // `path` fits a socket address. A socket that a dead server left there is replaced.
  // FAILED_PRECONDITION if anything else is there, or if the socket cannot be made.
  static absl::StatusOr<std::unique_ptr<PrivateSocket>> Listen(const std::filesystem::path& path,
                                                               OnConnection on_connection);

  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

 private:
  PrivateSocket() = default;
  void Accept(const OnConnection& on_connection) const;

  // Empty until the file is ours.
  std::filesystem::path path_;
  int listener_ = -1;
  // An event that wakes the thread.
  int wake_ = -1;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace tilesmith
