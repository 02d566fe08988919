// The sending side of a stream.
#pragma once

#include "absl/status/status.h"

namespace tilesmith {

// Thread-safe, and never blocks. Once the stream is closed or broken, calls do nothing.
template <typename Message>
class Outlet {
 public:
  virtual ~Outlet() = default;

  virtual void Send(Message message) = 0;

  // Drops the message if the peer has fallen far behind.
  virtual void Offer(Message message) = 0;

  // Ends the stream after all that was sent.
  virtual void Close(const absl::Status& status) = 0;
};

}  // namespace tilesmith
