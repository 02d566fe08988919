// Facts about element types.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

int ElementBytes(v1::DataType type);

// "bf16", "fp8_e4m3".
std::string_view DataTypeName(v1::DataType type);

// Takes our names and PyTorch's ("bfloat16", "half"), in any letter case. INVALID_ARGUMENT lists
// the known ones.
absl::StatusOr<v1::DataType> ParseDataType(std::string_view name);

inline bool Is16Bit(v1::DataType type) { return type == v1::FP16 || type == v1::BF16; }
inline bool IsFp8(v1::DataType type) { return type == v1::FP8_E4M3 || type == v1::FP8_E5M2; }

}  // namespace tilesmith
