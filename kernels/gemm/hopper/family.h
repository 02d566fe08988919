// Our GEMM for Hopper: tensor copies, warpgroup products, specialised warps and persistent blocks.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& HopperGemmFamily();

}  // namespace tilesmith
