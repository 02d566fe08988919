// Steps that call cuDNN, which is loaded with dlopen.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/runtime/cuda_driver.h"
#include "kernels/runtime/vendor_library.h"

namespace tilesmith {

// As 10000 * major + 100 * minor + patch. NOT_FOUND if cuDNN 9 cannot be loaded.
absl::StatusOr<int64_t> CudnnVersion();

// `context` is current, and outlives the result.
absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCudnn(const CudaDriver& driver,
                                                         CUcontext context);

}  // namespace tilesmith
