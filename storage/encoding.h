// Messages as the bytes of a column.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"
#include "storage/records.h"

namespace tilesmith {

// Equal messages give equal bytes within one build. That saves space, but is no lasting identity.
std::string Encode(const google::protobuf::MessageLite& message);

// DATA_LOSS if the bytes are not such a message.
absl::Status Decode(std::string_view bytes, google::protobuf::MessageLite& message);

// DATA_LOSS if there are not 16 bytes.
absl::Status Decode(std::string_view bytes, Digest& digest);

// The first half of the SHA-256 of `bytes`.
Digest DigestOf(std::string_view bytes);

// The error for a stored value, such as "plan", that cannot be what was written.
absl::Status Damaged(std::string_view what);

}  // namespace tilesmith
