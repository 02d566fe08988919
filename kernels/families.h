// The list of families, and the source that their kernels are compiled from.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/family/family.h"
#include "kernels/runtime/compiler.h"

namespace tilesmith {

const std::vector<const Family*>& BuiltInFamilies();

// Null if there is none of that name.
const Family* FindFamily(std::string_view name);

// The kernels' source as it was built in. If TILESMITH_KERNEL_DIR names a checkout's root, the
// files are read from there, so that kernels can be changed with no rebuild.
SourceFiles KernelSources();

}  // namespace tilesmith
