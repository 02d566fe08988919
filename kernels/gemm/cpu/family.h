// Small blocked GEMM kernels for the CPU target. They take every GEMM, and have no speed goal.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& CpuGemmFamily();

}  // namespace tilesmith
