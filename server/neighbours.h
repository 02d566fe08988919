// Finds the stored problems whose sizes are nearest to a new one's.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "storage/records.h"

namespace tilesmith {

// The problems of one kind on one target, in cells that are an octave wide on each axis. A cell
// keeps only its latest few, since any of those is a near neighbour. So neither the memory nor a
// search grows with the results, once their cells are full.
class Neighbours {
 public:
  static constexpr size_t kCellCapacity = 64;

  void Add(const ProblemPlace& place);

  // The keys of at most `count` problems, the nearest first.
  std::vector<Digest> Nearest(absl::Span<const float> log_sizes, size_t count) const;

 private:
  using Corner = absl::InlinedVector<int8_t, 16>;
  struct Neighbour {
    Digest key;
    absl::InlinedVector<float, 4> log_sizes;
  };
  struct Cell {
    std::vector<Neighbour> members;
    size_t added = 0;
  };

  absl::flat_hash_map<Corner, Cell> cells_;
};

}  // namespace tilesmith
