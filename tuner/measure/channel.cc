#include "tuner/measure/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>

#include "absl/time/clock.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

constexpr uint32_t kMostBytes = 256 << 20;

// Sends for POLLOUT and receives for POLLIN.
absl::Status Transfer(int socket, int16_t event, void* data, size_t bytes, absl::Time deadline) {
  for (auto* next = static_cast<char*>(data); bytes > 0;) {
    const ssize_t done = event == POLLOUT ? send(socket, next, bytes, MSG_NOSIGNAL | MSG_DONTWAIT)
                                          : recv(socket, next, bytes, MSG_DONTWAIT);
    if (done > 0) {
      next += done;
      bytes -= done;
      continue;
    }
    if (done == 0 || (errno != EAGAIN && errno != EINTR)) {
      return absl::UnavailableError("the other process is gone");
    }
    const absl::Duration left = std::min(deadline - absl::Now(), absl::Hours(1));
    if (left <= absl::ZeroDuration()) return absl::DeadlineExceededError("no reply came in time");
    pollfd wanted = {.fd = socket, .events = event, .revents = 0};
    poll(&wanted, 1, static_cast<int>(absl::ToInt64Milliseconds(left)) + 1);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SendMessage(int socket, const google::protobuf::MessageLite& message,
                         absl::Time deadline) {
  const auto length = static_cast<uint32_t>(message.ByteSizeLong());
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof(length));
  message.AppendToString(&bytes);
  return Transfer(socket, POLLOUT, bytes.data(), bytes.size(), deadline);
}

absl::Status ReceiveMessage(int socket, google::protobuf::MessageLite& message,
                            absl::Time deadline) {
  uint32_t length = 0;
  RETURN_IF_ERROR(Transfer(socket, POLLIN, &length, sizeof(length), deadline));
  if (length > kMostBytes) return absl::UnavailableError("a message is too long");
  std::string bytes(length, '\0');
  RETURN_IF_ERROR(Transfer(socket, POLLIN, bytes.data(), length, deadline));
  if (!message.ParseFromString(bytes)) return absl::UnavailableError("a message is malformed");
  return absl::OkStatus();
}

}  // namespace tilesmith
