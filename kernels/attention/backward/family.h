// Our backward pass of attention for Hopper.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& HopperAttentionBackwardFamily();

}  // namespace tilesmith
