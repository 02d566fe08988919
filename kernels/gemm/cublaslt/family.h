// cuBLASLt's algorithms. A config holds an algorithm's settings, never its place in a list.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

const Family& CublasLtFamily();

}  // namespace tilesmith
