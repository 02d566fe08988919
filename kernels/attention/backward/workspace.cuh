// What the kernels of the backward pass hand each other, and how they write gradients.
#pragma once

#include "kernels/attention/backward/shape.h"
#include "kernels/device/launch.cuh"

using namespace tilesmith::attention::backward;

constexpr bool kIsPacked = kTraits.lengths == kPacked;

// A tile of one head of one sequence. It may lie beyond the sequence's end.
struct Tile {
  Sequence sequence;
  int index;
  int head;
  int token;
};

// Numbers the tiles of the queries or of the keys. A line is a head of a sequence, or of all packed
// sequences, of which each starts a new tile.
struct Tiles {
  TILESMITH_INLINE Tile At(const Arguments& arguments, const int* offsets, u32 heads, u32 line,
                           int position) const {
    int index = line / heads;
    if constexpr (kIsPacked) {
      for (int end = arguments.sequences; end - index > 1;) {
        const int middle = (index + end) / 2;
        if (offsets[middle] / side + middle <= position) {
          index = middle;
        } else {
          end = middle;
        }
      }
      position -= offsets[index] / side + index;
    }
    return {SequenceAt(kTraits, arguments, index), index, int(line % heads), int(position * side)};
  }

  // The number of a sequence's first tile of queries, in head 0. Each head adds `per_line`.
  TILESMITH_INLINE u32 First(const Arguments& arguments, const Tile& tile) const {
    return kIsPacked ? tile.sequence.query_start / side + tile.index
                     : tile.index * arguments.heads_q * per_line;
  }

  u32 side;
  u32 per_line;
};

struct Workspace {
  Heads o_gradient;
  Heads q_gradient;
  Heads k_gradient;
  Heads v_gradient;
  // Two values for each query of each tile: see StatisticsIndex.
  float* statistics;
  // Fused: each tile's pieces of dQ, and how many blocks of keys have added to them.
  float4* query_sums;
  u32* turns;
  // With splits: the pieces of dK and dV, for each 64 keys of each split of each line.
  float4* key_sums;
  // For each pass, the blocks of rows that have been taken.
  u32* tickets;
  Tiles queries;
  Tiles keys;
  // The parts that the steps of a block of keys are dealt to.
  u32 splits;
  // No pass is going to write the dQ of a tile that has no steps.
  u32 clears_queries;
};

// Fused: how many blocks of keys that start before `key_end` have a step with a tile of queries.
// For a whole warp.
TILESMITH_INLINE u32 Contributors(const Arguments& arguments, const Sequence& sequence, int head,
                                  int query, int queries, int key_end) {
  const int key = sequence.FirstKey(kTraits, query);
  key_end = Least(key_end, sequence.KeyEnd(kTraits, Least(query + queries, sequence.queries) - 1));
  if (key >= key_end) return 0;
  const u32 first = u32(key) / kBlockSide;
  const u32 end = u32(key_end + kBlockSide - 1) / kBlockSide;
  if constexpr (!kTraits.block_mask) return end - first;
  const int* const entries = BlockRow(arguments, sequence, head, query);
  u32 count = 0;
#pragma unroll 1
  for (u32 block = first + threadIdx.x % 32; block < end; block += 32) {
    count += entries[block] != kAbsentBlock;
  }
  return __reduce_add_sync(~0U, count);
}

// Where a query's log-sum-exp in base 2 lies. Its sum of dO * O is kDelta further on. A thread of a
// warpgroup finds those of its four columns among 16 side by side.
TILESMITH_INLINE u32 StatisticsIndex(u32 query) {
  return query / 16 * 32 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2;
}
constexpr int kDelta = 16;

constexpr int kPieceQuads = kPieceBytes / 16;
constexpr int kKeyPieces = PiecesOf(kTraits.head_dim) + PiecesOf(kTraits.value_dim);

// The first of a thread's two rows among a warpgroup's 64. The other is 8 further on.
TILESMITH_INLINE int RowInGroup() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

// Lays out a warpgroup's sums as they lie in its registers.
template <int kPieces>
TILESMITH_INLINE void LayPieces(const float* sums, float4* pieces) {
#pragma unroll
  for (int i = 0; i < 4 * kPieces; ++i) {
    pieces[128 * i + threadIdx.x % 128] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2],
                                           sums[4 * i + 3]};
  }
}

template <int kPieces>
TILESMITH_INLINE void AddPieces(float* sums, const float4* pieces) {
#pragma unroll
  for (int i = 0; i < 4 * kPieces; ++i) {
    const float4 quad = pieces[128 * i + threadIdx.x % 128];
    sums[4 * i] += quad.x;
    sums[4 * i + 1] += quad.y;
    sums[4 * i + 2] += quad.z;
    sums[4 * i + 3] += quad.w;
  }
}

// Rounds a warpgroup's pieces and stores what lies within `rows` and `columns` of `corner`.
template <int kPieces>
TILESMITH_INLINE void StorePieces(const float* sums, float scale, u16* corner, i64 stride, int rows,
                                  int columns) {
  const u32 lane = threadIdx.x % 4;
#pragma unroll
  for (int i = 0; i < 2 * kPieces; ++i) {
    u32 pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* const two = sums + i / 2 * 16 + 4 * j + i % 2 * 2;
      pairs[j] = PackPair(kType, scale * two[0], scale * two[1]);
    }
    // A row's four lanes transpose their pairs, so that each has 16 adjacent bytes.
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int distance = 1 + j / 2;
      const int low = j % 2 * (3 - distance);
      const bool upper = (lane & distance) != 0;
      const u32 got = __shfl_xor_sync(~0U, upper ? pairs[low] : pairs[low + distance], distance);
      pairs[low] = upper ? got : pairs[low];
      pairs[low + distance] = upper ? pairs[low + distance] : got;
    }
    const int row = RowInGroup() + i % 2 * 8;
    const int column = i / 2 * kPieceColumns + 8 * lane;
    if (row < rows && column < columns) {
      // The compiler splits some plain assignments into four.
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(corner + row * stride + column),
                   "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
    }
  }
}
