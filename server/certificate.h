// The keys with which a server proves who it is.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tilesmith {

// Both are PEM.
struct KeyPair {
  std::string certificate;
  std::string key;
};

// A new key, and a certificate that it signs itself. That holds for five years, for `hosts` and for
// loopback. INVALID_ARGUMENT if a host is neither a DNS name nor an IP address.
absl::StatusOr<KeyPair> MakeKeyPair(std::vector<std::string> hosts);

// FAILED_PRECONDITION if either cannot be parsed, they do not match, or the certificate has
// expired.
absl::Status CheckKeyPair(const KeyPair& pair);

}  // namespace tilesmith
