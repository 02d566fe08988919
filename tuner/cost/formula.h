// Callers' own formulas, as graph.proto describes them.
#pragma once

#include "absl/status/statusor.h"
#include "tuner/cost/work.h"

namespace tilesmith::cost {

inline constexpr size_t kMaxFormulaBytes = 256;

// INVALID_ARGUMENT says where the formula is malformed, or which tensor the node lacks.
absl::StatusOr<Launches> LowerFormula(const v1::Formula& formula, const Site& site);

}  // namespace tilesmith::cost
