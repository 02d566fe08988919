// A family for tests, whose candidates all go wrong.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

// The values of the parameter "fault".
enum class Fault : uint8_t { kCrash = 1, kHang, kHalfWrite, kOverrun };

// Named "faulty". On the CPU, it offers one candidate per Fault for every GEMM with a packed
// output. They end as CRASHED, HUNG, WRONG_RESULT and OVERRAN, in that order.
const Family& FaultyFamily();

}  // namespace tilesmith
