// The configs of the two families, and what each means for a problem.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/attention/arguments.h"
#include "kernels/attention/warp/shape.h"
#include "proto/target.pb.h"

namespace tilesmith::attention::warp {

inline constexpr int kMostClusterBlocks = 8;
inline constexpr int kMostParts = 256;
inline constexpr int kMostHandoverSteps = 64;

// Those that Shape or the kernel's Schedule also have mean the same here.
struct Choice {
  int warps = 1;
  int warp_rows = 16;
  int keys = 0;
  int stages = 0;
  int teams = 1;
  int cluster = 1;
  int parts = 1;
  int prefetch = 0;
  int lead = 0;

  bool operator==(const Choice&) const = default;
};

// Forward attention and a target, with what all configs need to know of them worked out once.
struct Task {
  Task(const v1::Problem& problem, const v1::Target& target);

  int64_t Streams() const { return extent.sequences * view.heads_q / heads; }
  int64_t StreamRows() const { return extent.seq_q * heads; }
  // Whether the first keys' addresses are known before anything may be read.
  bool MayPrefetch() const {
    return overlaps && traits.paged == 0 && traits.block_mask == 0 && traits.lengths != kPacked;
  }

  const v1::Problem& problem;
  const v1::Target& target;
  AttentionView view;
  Extent extent;
  Traits traits;
  Sequence typical;
  // The target has clusters and dependent launches.
  bool overlaps;
  // Those that share a tile.
  int heads;
  double least_bytes;
};

// A legal config.
struct Tiling {
  Choice choice;
  Shape shape;
  int64_t stream_tiles;
  int64_t tiles;
};

// Nothing if the config is not legal.
std::optional<Tiling> TilingOf(const Task& task, const Choice& choice);

// The legal configs that are worth ranking. The second has none for many queries.
std::vector<Tiling> PortableTilings(const Task& task);
std::vector<Tiling> DecodeTilings(const Task& task);

// The tiling's config with each `prefetch` and `lead` that is worth trying, the likeliest first.
std::vector<Choice> HandoversOf(const Task& task, const Tiling& tiling);

// The steps of a sequence's tile, block mask aside.
int64_t StepsOf(const Task& task, const Shape& shape, const Sequence& sequence, int64_t tile);

}  // namespace tilesmith::attention::warp
