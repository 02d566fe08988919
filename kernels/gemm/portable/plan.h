// The plans of the portable GEMM.
#pragma once

#include "kernels/family/family.h"
#include "kernels/gemm/portable/choice.h"

namespace tilesmith::portable {

Recipe PlanFor(const Product& product, const Tiling& tiling);

// For k = 0, where only the epilogue is left.
Recipe PlanWithoutTerms(const Product& product);

}  // namespace tilesmith::portable
