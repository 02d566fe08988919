// The FLOPs and bytes of the operators that multiply. Each function checks the arguments that it
// reads: INVALID_ARGUMENT names the field.
#pragma once

#include "absl/status/statusor.h"
#include "tuner/cost/work.h"

namespace tilesmith::cost {

// mm and all its relatives.
absl::StatusOr<Launches> LowerProduct(const Site& site);

absl::StatusOr<Launches> LowerConv(const Site& site);
// A launch for the input's gradient and one for the weight's. The bias's rides along with them.
absl::StatusOr<Launches> LowerConvBackward(const Site& site);
// The bias's gradient as a launch of its own, for a node that LowerConvBackward has accepted.
Work BiasGradient(const Site& site);

absl::StatusOr<Launches> LowerAttention(const Site& site);
absl::StatusOr<Launches> LowerBlockSparse(const Site& site);

}  // namespace tilesmith::cost
