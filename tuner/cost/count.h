// Exact counts that cannot overflow unnoticed.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>

namespace tilesmith::cost {

// A whole number below 2^63, or the mark of a larger one. Sums and products keep the mark, except
// that a product with zero is zero.
class Count {
 public:
  Count() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): formulas mix counts and checked sizes.
  Count(uint64_t value) : value_(value < kOverflow ? value : kOverflow) {}

  bool overflowed() const { return value_ == kOverflow; }
  uint64_t value() const { return value_; }

  friend Count operator+(Count left, Count right) {
    uint64_t sum = 0;
    return __builtin_add_overflow(left.value_, right.value_, &sum) ? kOverflow : sum;
  }
  friend Count operator*(Count left, Count right) {
    uint64_t product = 0;
    return __builtin_mul_overflow(left.value_, right.value_, &product) ? kOverflow : product;
  }
  Count& operator+=(Count other) { return *this = *this + other; }
  Count& operator*=(Count other) { return *this = *this * other; }
  friend auto operator<=>(Count, Count) = default;

 private:
  static constexpr uint64_t kOverflow = uint64_t{std::numeric_limits<int64_t>::max()} + 1;

  uint64_t value_ = 0;
};

}  // namespace tilesmith::cost
