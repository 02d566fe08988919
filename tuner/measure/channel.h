// Messages over a stream socket, each after its length.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message_lite.h"

namespace tilesmith {

// DEADLINE_EXCEEDED at the deadline. UNAVAILABLE if the other side is gone or sent nonsense.
absl::Status SendMessage(int socket, const google::protobuf::MessageLite& message,
                         absl::Time deadline);
absl::Status ReceiveMessage(int socket, google::protobuf::MessageLite& message,
                            absl::Time deadline);

}  // namespace tilesmith
