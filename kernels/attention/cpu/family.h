// Attention on the CPU, forward and backward, with every mask. It has no speed goal.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& CpuAttentionFamily();

}  // namespace tilesmith
