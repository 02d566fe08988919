// The targets that are known without asking a device.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/target.pb.h"

namespace tilesmith {

// Descriptions from the vendors' data sheets. A worker's own description replaces them.
const std::vector<v1::Target>& BuiltInTargets();

// The target name for a device that calls itself `model`: a built-in one, or else the model in
// lower case with hyphens ("h100-pcie").
std::string TargetNameOf(std::string_view model);

// 90 for "sm_90". 0 for a target that is not CUDA's.
int ComputeCapability(const v1::Target& target);

}  // namespace tilesmith
