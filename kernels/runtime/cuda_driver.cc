#include "kernels/runtime/cuda_driver.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

absl::StatusOr<CudaDriver> LoadDriver() {
  ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open("libcuda.so.1"));
  CudaDriver api;
  TILESMITH_CUDA_FUNCTIONS(TILESMITH_BIND_FUNCTION)
  library.Bind("cuEventElapsedTime", api.event_elapsed_time);
  RETURN_IF_ERROR(library.status());
  RETURN_IF_ERROR(api.Check(api.cuInit(0), "start"));
  RETURN_IF_ERROR(api.Check(api.cuDriverGetVersion(&api.version), "read the driver's version"));
  return api;
}

bool IsKernelFault(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return true;
    default:
      return false;
  }
}

}  // namespace

absl::StatusOr<const CudaDriver*> CudaDriver::Get() {
  static const absl::NoDestructor<absl::StatusOr<CudaDriver>> driver(LoadDriver());
  if (driver->ok()) return &**driver;
  return absl::NotFoundError(absl::StrCat("no usable NVIDIA driver: ", driver->status().message()));
}

absl::Status CudaDriver::Check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* reason = nullptr;
  if (cuGetErrorString(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) code = absl::StatusCode::kResourceExhausted;
  if (IsKernelFault(result)) code = absl::StatusCode::kDataLoss;
  return {code, absl::StrCat("CUDA cannot ", doing, ": ", reason)};
}

absl::StatusOr<SharedLibrary> OpenToolkitLibrary(std::string_view name) {
  const absl::StatusOr<const CudaDriver*> driver = CudaDriver::Get();
  if (!driver.ok() || (*driver)->version >= 13000) {
    absl::StatusOr<SharedLibrary> newest = SharedLibrary::Open(absl::StrCat("lib", name, ".so.13"));
    if (newest.ok()) return newest;
  }
  return SharedLibrary::Open(absl::StrCat("lib", name, ".so.12"));
}

ContextScope::ContextScope(const CudaDriver& driver, CUcontext context) : driver_(driver) {
  // A failure here shows in the call that the scope is for.
  CUcontext current = nullptr;
  driver.cuCtxGetCurrent(&current);
  pushed_ = current != context && driver.cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

}  // namespace tilesmith
