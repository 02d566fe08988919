// The memory that measuring a problem takes.
#pragma once

#include "absl/status/status.h"
#include "proto/problem.pb.h"
#include "proto/target.pb.h"

namespace tilesmith {

// RESOURCE_EXHAUSTED, with the figures, if the canonical problem's operands, reference, guards and
// rotation do not fit in the target's memory. Pure and quick.
absl::Status CheckFits(const v1::Problem& problem, const v1::Target& target);

}  // namespace tilesmith
