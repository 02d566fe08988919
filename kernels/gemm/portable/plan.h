// The plans of the portable GEMM.
#pragma once

#include "kernels/family/family.h"
#include "kernels/gemm/portable/choice.h"

namespace tilesmith::portable {

Recipe PlanFor(const Product& product, const Tiling& tiling);

}  // namespace tilesmith::portable
