// Steps that call cuBLASLt, which is loaded with dlopen.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/runtime/cuda_driver.h"
#include "kernels/runtime/vendor_library.h"

namespace tilesmith {

// As 10000 * major + 100 * minor + patch. NOT_FOUND if the library cannot be loaded.
absl::StatusOr<int64_t> CublasLtVersion();

// `context` is current, and outlives the result.
absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCublasLt(const CudaDriver& driver,
                                                            CUcontext context);

}  // namespace tilesmith
