// NVIDIA GPUs as devices.
#pragma once

#include <memory>

#include "kernels/runtime/device.h"

namespace tilesmith {

// 0 where there is no usable driver.
int CountCudaDevices();

absl::StatusOr<v1::Device> DescribeCudaDevice(int ordinal);
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

}  // namespace tilesmith
