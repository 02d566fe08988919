// The expected time of a Hopper config.
#pragma once

#include "kernels/gemm/hopper/choice.h"

namespace tilesmith::hopper {

double PredictMicroseconds(const Product& product, const Tiling& tiling);

}  // namespace tilesmith::hopper
