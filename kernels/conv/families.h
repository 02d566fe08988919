// The sources of kernels for convolutions.
#pragma once

#include <memory>

#include "kernels/family/family.h"

namespace tilesmith {

// One direct kernel for the CPU.
const Family& CpuConvFamily();

// cuDNN's engines. A config holds an engine's index and knobs, never its place in a list.
const Family& CudnnFamily();

// Offers the configs of `gemm_family`, under the name "pointwise_" plus its own, for convolutions
// that are exactly one GEMM. `gemm_family` must outlive the result.
std::unique_ptr<Family> CreatePointwiseFamily(const Family& gemm_family);

}  // namespace tilesmith
