// Writes the plan of a Hopper config.
#pragma once

#include "kernels/family/family.h"
#include "kernels/gemm/hopper/choice.h"

namespace tilesmith::hopper {

Recipe PlanFor(const Product& product, const Tiling& tiling);

}  // namespace tilesmith::hopper
