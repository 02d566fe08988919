#include "storage/encoding.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "proto/bytes.h"
#include "proto/identity.h"

namespace tilesmith {

std::string Encode(const google::protobuf::MessageLite& message) {
  return DeterministicBytes(message);
}

absl::Status Decode(std::string_view bytes, google::protobuf::MessageLite& message) {
  return message.ParseFromString(bytes) ? absl::OkStatus() : Damaged(message.GetTypeName());
}

absl::Status Decode(std::string_view bytes, Digest& digest) {
  if (bytes.size() != digest.size()) return Damaged("hash");
  std::ranges::copy(bytes, digest.begin());
  return absl::OkStatus();
}

Digest DigestOf(std::string_view bytes) {
  std::string hash;
  CHECK(absl::HexStringToBytes(ContentHash(bytes), &hash));
  Digest digest = {};
  std::copy_n(hash.begin(), digest.size(), digest.begin());
  return digest;
}

absl::Status Damaged(std::string_view what) {
  return absl::DataLossError(absl::StrCat("the database is corrupt: a stored ", what,
                                          " is damaged; restore a backup, or name another file"));
}

}  // namespace tilesmith
