#include "server/plan_ids.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "storage/encoding.h"

namespace tilesmith {
namespace {

constexpr std::string_view kEmptyPrefix = "empty-";

}  // namespace

std::string StoredPlanId(const Digest& digest) { return absl::BytesToHexString(BytesOf(digest)); }

std::optional<Digest> ParseStoredPlanId(std::string_view id) {
  std::string bytes;
  Digest digest = {};
  if (!absl::HexStringToBytes(id, &bytes) || !Decode(bytes, digest).ok()) return std::nullopt;
  return digest;
}

std::string EmptyPlanId(const v1::Plan& plan) {
  return absl::StrCat(kEmptyPrefix, absl::WebSafeBase64Escape(Encode(plan)));
}

std::optional<v1::Plan> ParseEmptyPlanId(std::string_view id) {
  std::string bytes;
  v1::Plan plan;
  if (!absl::ConsumePrefix(&id, kEmptyPrefix) || !absl::WebSafeBase64Unescape(id, &bytes) ||
      !plan.ParseFromString(bytes) || !plan.steps().empty()) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace tilesmith
