// Inductor's lookup table, which tells max-autotune the few kernels to try for each product.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/pack.pb.h"

namespace tilesmith {

// JSON, with the vendor library's kernel and the most promising Triton configs for each plain mm or
// bmm of fixed sizes on a built-in target. Problems must be canonical. NOT_FOUND if there is none.
absl::StatusOr<std::string> AnswersAsInductorTable(const v1::PackContents& contents);

}  // namespace tilesmith
