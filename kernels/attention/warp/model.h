// The expected latency of a config.
#pragma once

#include "kernels/attention/warp/choice.h"

namespace tilesmith::attention::warp {

double PredictMicroseconds(const Task& task, const Tiling& tiling);

}  // namespace tilesmith::attention::warp
