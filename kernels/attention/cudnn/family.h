// Plans that call cuDNN's fused attention, which takes the forward pass with no mask.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& CudnnAttentionFamily();

}  // namespace tilesmith
