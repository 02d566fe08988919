#include "server/private_socket.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/time/time.h"
#include "proto/status.h"
#include "storage/database_file.h"

namespace tilesmith {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
// Out of descriptors, the listener stays readable, and the thread would spin.
constexpr absl::Duration kPauseAfterFailure = absl::Milliseconds(10);

bool IsAbandoned(const sockaddr_un& address) {
  std::error_code error;
  if (!std::filesystem::is_socket(std::filesystem::symlink_status(address.sun_path, error))) {
    return false;
  }
  const int probe = socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0);
  const bool refused =
      connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 &&
      errno == ECONNREFUSED;
  close(probe);
  return refused;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateSocket>> PrivateSocket::Listen(
    const std::filesystem::path& path, OnConnection on_connection) {
  RETURN_IF_ERROR(CreatePrivateDirectories(path.parent_path()));
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  path.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (IsAbandoned(address)) unlink(path.c_str());

  std::unique_ptr<PrivateSocket> self(new PrivateSocket);
  self->wake_ = eventfd(0, EFD_CLOEXEC);
  self->listener_ = socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0);
  if (self->wake_ < 0 || self->listener_ < 0 ||
      bind(self->listener_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return FileError("listen on", path);
  }
  self->path_ = path;
  // Nobody can connect before the listen.
  if (chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0 || listen(self->listener_, SOMAXCONN) != 0) {
    return FileError("listen on", path);
  }
  self->thread_ = std::thread(&PrivateSocket::Accept, self.get(), std::move(on_connection));
  return self;
}

PrivateSocket::~PrivateSocket() {
  if (!path_.empty()) unlink(path_.c_str());
  if (thread_.joinable()) {
    stop_.Notify();
    eventfd_write(wake_, 1);
    thread_.join();
  }
  if (listener_ >= 0) close(listener_);
  if (wake_ >= 0) close(wake_);
}

void PrivateSocket::Accept(const OnConnection& on_connection) const {
  std::array<pollfd, 2> watched = {{{listener_, POLLIN, 0}, {wake_, POLLIN, 0}}};
  while (!stop_.HasBeenNotified()) {
    const int descriptor = accept4(listener_, nullptr, nullptr, kSocketFlags);
    if (descriptor >= 0) {
      on_connection(descriptor);
    } else if (errno == EAGAIN) {
      poll(watched.data(), watched.size(), -1);
    } else {
      stop_.WaitForNotificationWithTimeout(kPauseAfterFailure);
    }
  }
}

}  // namespace tilesmith
