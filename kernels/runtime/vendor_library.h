// A vendor library that is open on one device.
#pragma once

#include <memory>
#include <vector>

#include "kernels/runtime/device.h"

namespace tilesmith {

// Serves Device::Load and Device::Suggest for its kind of step, with the device's context current.
// Thread-safe. It outlives the steps that it loads.
class VendorLibrary {
 public:
  virtual ~VendorLibrary() = default;
  virtual absl::StatusOr<std::unique_ptr<LoadedStep>> Load(const v1::Step& step) const = 0;
  virtual absl::StatusOr<std::vector<LibrarySettings>> Suggest(
      const v1::Step& step, const LaunchArguments& arguments) const = 0;
};

}  // namespace tilesmith
