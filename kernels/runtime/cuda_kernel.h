// Kernel steps on a CUDA device.
#pragma once

#include <memory>

#include "kernels/runtime/cuda_driver.h"
#include "kernels/runtime/device.h"

namespace tilesmith {

// `module` holds the kernel. The step must be destroyed before `context` is.
absl::StatusOr<std::unique_ptr<LoadedStep>> LoadCudaKernel(const CudaDriver& driver,
                                                           CUcontext context,
                                                           std::shared_ptr<CUmod_st> module,
                                                           const v1::KernelLaunch& kernel,
                                                           int64_t max_shared_memory_bytes);

}  // namespace tilesmith
