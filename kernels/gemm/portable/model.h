// An analytic model of the portable GEMM's time, good enough to rank its configs.
#pragma once

#include "kernels/gemm/portable/choice.h"

namespace tilesmith::portable {

double PredictMicroseconds(const Product& product, const Tiling& tiling);

}  // namespace tilesmith::portable
