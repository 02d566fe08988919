// The CPU as a device. Its binaries are shared objects, and a kernel is a function
//   extern "C" void Entry(const Arguments* arguments, int64_t block, int64_t blocks)
// that is called once for each block of the grid, on several threads.
#pragma once

#include <memory>

#include "kernels/runtime/device.h"

namespace tilesmith {

// The threads that this process may run at once.
int UsableCores();

v1::Device DescribeCpu();
std::unique_ptr<Device> OpenCpu();

}  // namespace tilesmith
