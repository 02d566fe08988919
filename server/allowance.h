// Bounds what the calls that are under way may hold between them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace tilesmith {

// Thread-safe.
class Allowance {
 public:
  struct GiveBack {
    void operator()(Allowance* allowance) const { allowance->taken_ -= amount; }
    int64_t amount;
  };
  // Returns its amount when it is destroyed, which must be before the allowance is.
  using Portion = std::unique_ptr<Allowance, GiveBack>;

  Allowance(int64_t limit, std::string_view unit) : limit_(limit), unit_(unit) {}

  // RESOURCE_EXHAUSTED if that much is not left.
  absl::StatusOr<Portion> Take(int64_t amount) {
    Portion portion(this, GiveBack{amount});
    if (taken_.fetch_add(amount) + amount <= limit_) return portion;
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is at its limit of ", limit_, " ", unit_, "; ask again later"));
  }

 private:
  const int64_t limit_;
  const std::string_view unit_;
  std::atomic<int64_t> taken_ = 0;
};

}  // namespace tilesmith
