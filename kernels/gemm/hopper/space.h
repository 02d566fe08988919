// The configs that are worth a thought for a problem.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/gemm/hopper/choice.h"

namespace tilesmith::hopper {

// Visits legal configs, leaving out those that another plainly beats: a tile that is wider than its
// count needs, a split of a product that already fills the device, and so on.
void ForEachTiling(const Product& product, absl::FunctionRef<void(const Tiling&)> visit);

// Visits the tiling with each sensible `prefetch`, `lead` and `stagger`, which only change when
// things happen. ForEachTiling leaves those at their defaults.
void ForEachTiming(const Product& product, Tiling tiling,
                   absl::FunctionRef<void(const Tiling&)> visit);

}  // namespace tilesmith::hopper
