// Our GEMM for sm_80 and later: asynchronous copies and warp-wide products, or exact fp32.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& PortableGemmFamily();

}  // namespace tilesmith
