// The CUDA driver's functions, loaded with dlopen.
#pragma once

#include <cuda.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/runtime/shared_library.h"

namespace tilesmith {

#define TILESMITH_CUDA_FUNCTIONS(X) \
  X(cuCtxGetCurrent)                \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuCtxSynchronize)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetName)                \
  X(cuDeviceGetUuid)                \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDeviceTotalMem)               \
  X(cuDriverGetVersion)             \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventRecordWithFlags)         \
  X(cuFuncGetParamInfo)             \
  X(cuFuncSetAttribute)             \
  X(cuGetErrorString)               \
  X(cuGraphDestroy)                 \
  X(cuGraphExecDestroy)             \
  X(cuGraphInstantiate)             \
  X(cuGraphLaunch)                  \
  X(cuInit)                         \
  X(cuLaunchKernelEx)               \
  X(cuMemAlloc)                     \
  X(cuMemFree)                      \
  X(cuMemcpy)                       \
  X(cuMemsetD8Async)                \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuModuleUnload)                 \
  X(cuStreamBeginCapture)           \
  X(cuStreamCreate)                 \
  X(cuStreamDestroy)                \
  X(cuStreamEndCapture)             \
  X(cuStreamSynchronize)            \
  X(cuTensorMapEncodeTiled)

// The driver, which must be from CUDA 12.4 or later. Thread-safe.
struct CudaDriver {
  // Loads and initialises it once. NOT_FOUND says why it cannot be used.
  static absl::StatusOr<const CudaDriver*> Get();

  // RESOURCE_EXHAUSTED for lack of memory, DATA_LOSS for a kernel's fault, else INTERNAL.
  absl::Status Check(CUresult result, std::string_view doing) const;

  TILESMITH_CUDA_FUNCTIONS(TILESMITH_DECLARE_FUNCTION)
  // Bound to the unversioned symbol, which older drivers have too.
  CUresult (*event_elapsed_time)(float* milliseconds, CUevent start, CUevent end) = nullptr;
  int version = 0;
};

// Opens libNAME.so.MAJOR for the newest CUDA major version that the driver, if there is one, runs.
absl::StatusOr<SharedLibrary> OpenToolkitLibrary(std::string_view name);

// Makes a context current on this thread for a while.
class ContextScope {
 public:
  ContextScope(const CudaDriver& driver, CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const CudaDriver& driver_;
  bool pushed_ = false;
};

}  // namespace tilesmith
