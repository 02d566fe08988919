#include "proto/identity.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace tilesmith {
namespace {

template <typename Value>
void AppendSorted(const google::protobuf::Map<std::string, Value>& entries, std::string& text) {
  for (const auto& [name, value] : std::map<std::string, Value>(entries.begin(), entries.end())) {
    absl::StrAppend(&text, " ", name, "=", value);
  }
}

}  // namespace

std::string ContentHash(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string ConfigName(const v1::Config& config) {
  std::string name = config.family();
  AppendSorted(config.parameters(), name);
  return name;
}

std::string StackName(const v1::Stack& stack) {
  std::string name = absl::StrCat("driver=", stack.driver_version());
  AppendSorted(stack.libraries(), name);
  absl::StrAppend(&name, " kernels=", stack.kernel_source());
  return name;
}

bool StackSatisfies(const v1::Stack& stack, const v1::Stack& least) {
  return stack.driver_version() >= least.driver_version() &&
         std::all_of(least.libraries().begin(), least.libraries().end(), [&](const auto& needed) {
           const auto found = stack.libraries().find(needed.first);
           return found != stack.libraries().end() && found->second >= needed.second;
         });
}

}  // namespace tilesmith
