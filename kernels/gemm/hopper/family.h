// Our GEMM for Hopper: tensor copies, warpgroup products, specialised warps and persistent blocks.
#pragma once

#include "kernels/family/family.h"
#include "kernels/gemm/hopper/choice.h"

namespace tilesmith {

const Family& HopperGemmFamily();

// Whether the family has a kernel for the problem.
bool HopperTakes(const v1::Problem& problem);

// INVALID_ARGUMENT for an unknown parameter, or a value out of its range.
absl::StatusOr<hopper::Choice> HopperChoiceOf(const v1::Config& config);

}  // namespace tilesmith
