// Attention's forward pass with cp.async and mma.sync, for sm_80 and later.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

// Takes every forward problem. A block works through all the keys of its queries.
const Family& PortableAttentionFamily();

// Takes those with few queries, and divides their keys among warps and blocks.
const Family& DecodeAttentionFamily();

}  // namespace tilesmith
