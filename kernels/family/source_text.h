// Writes the few lines of a program that come before its kernel's own source.
#pragma once

#include <array>
#include <bit>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// "{1, 2, 3}", for a struct whose members are all ints.
template <typename Ints>
std::string Initializer(const Ints& value) {
  const auto members = std::bit_cast<std::array<int, sizeof(Ints) / sizeof(int)>>(value);
  return absl::StrCat("{", absl::StrJoin(members, ", "), "}");
}

// A warpgroup's product of 64 x `width` over 32 bytes of k. The instruction names each of its
// accumulators, so no template can write it for every width.
struct Wgmma {
  // Defines `void name(Sum* sums, A a, u64 b, int accumulate)`, where A is a descriptor or points
  // to four registers. It needs kernels/device/elements.h.
  std::string Source() const;

  std::string_view name;
  int width = 0;
  v1::DataType a_type = v1::DATA_TYPE_UNSPECIFIED;
  v1::DataType b_type = a_type;
  bool a_in_registers = false;
  // Only 16-bit operands may be stored the other way.
  bool a_k_major = true;
  bool b_k_major = true;
};

}  // namespace tilesmith
