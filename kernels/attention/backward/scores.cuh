// What a consumer does to its scores between the products.
#pragma once

#include "kernels/attention/backward/pipeline.cuh"

// A thread's elements of a step: element i is in its row i / 2 % 2, and in its column ColumnOf(i).
constexpr int kElements = kColumns / 2;

TILESMITH_INLINE constexpr int ColumnOf(int i) { return i / 4 * 8 + i % 2; }

TILESMITH_INLINE void PackAll(const float* values, u32* pairs) {
#pragma unroll
  for (int i = 0; i < kElements / 2; ++i) {
    pairs[i] = PackPair(kType, values[2 * i], values[2 * i + 1]);
  }
}

// The statistics of a thread's elements, which go by row if it keeps queries, or else by column.
class Statistics {
 public:
  TILESMITH_INLINE Statistics(const Arguments& arguments, const Workspace& workspace,
                              const Tile& tile, int row) {
    if constexpr (!kKeepsKeys) {
      const Tiles& tiles = workspace.queries;
      const float* const line =
          workspace.statistics +
          u64{tiles.First(arguments, tile) + tile.head * tiles.per_line} * 2 * tiles.side;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int query = Least(tile.token + row + i % 2 * 8, tile.sequence.queries - 1);
        of_rows_[i / 2][i % 2] = __ldcg(line + StatisticsIndex(query) + i / 2 * kDelta);
      }
    }
  }

  TILESMITH_INLINE float Lse(u32 step, int i) const { return Get(0, step, i); }
  TILESMITH_INLINE float Delta(u32 step, int i) const { return Get(1, step, i); }

 private:
  TILESMITH_INLINE float Get(int which, u32 step, int i) const {
    if constexpr (!kKeepsKeys) return of_rows_[which][i / 2 % 2];
    const float4 four = reinterpret_cast<const float4*>(
        shared + StatisticsAt(step))[i / 8 * 8 + which * kDelta / 4 + threadIdx.x % 4];
    if (i / 4 % 2 == 0) return i % 2 == 0 ? four.x : four.y;
    return i % 2 == 0 ? four.z : four.w;
  }

  float of_rows_[2][2];
};

// Which of a thread's elements the masks keep.
class Mask {
 public:
  TILESMITH_INLINE Mask(const Arguments& arguments, const Tile& tile, const Step& step, int row) {
    const int column = step.column + threadIdx.x % 4 * 2;
    row += tile.token;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = row + 8 * half;
      first_[half] = FirstColumn(tile.sequence, own) - column;
      const int count = ColumnEnd(tile.sequence, own) - FirstColumn(tile.sequence, own);
      count_[half] = own < RowsOf(tile.sequence) ? Most(count, 0) : 0;
    }
    if (!kTraits.block_mask || step.mask < kFirstPartial) return;
    bits_ = 0;
#pragma unroll 4
    for (int i = 0; i < kElements; ++i) {
      const int down = row + i / 2 % 2 * 8;
      const int across = column + ColumnOf(i);
      const u32 key = kKeepsKeys ? down : across;
      const u32 word = KeptKeys(arguments, step.mask, kKeepsKeys ? across : down, key);
      bits_ |= u64{word >> key % 32 & 1} << i;
    }
  }

  TILESMITH_INLINE bool Keeps(int i) const {
    return u32(ColumnOf(i) - first_[i / 2 % 2]) < count_[i / 2 % 2] && (bits_ >> i & 1) != 0;
  }

 private:
  int first_[2];
  u32 count_[2];
  u64 bits_ = ~u64{0};
};

// Turns the products of Q and K into P. With soft-capping it leaves P times the score's derivative,
// and P itself in `pairs`.
TILESMITH_INLINE void Exponentiate(float* scores, u32* pairs, const Arguments& arguments,
                                   const Tile& tile, const Statistics& statistics, u32 number,
                                   int row) {
  const Step& step = TheControl().steps[number % kSteps];
  if constexpr (!kTraits.ChangesScores()) {
    const bool masked = step.mask != kAbsentBlock;
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      scores[i] = Exp2(scores[i] * (arguments.scale * kLog2E) - statistics.Lse(number, i));
    }
    if (!masked) return;
    const Mask mask(arguments, tile, step, row);
#pragma unroll
    for (int i = 0; i < kElements; ++i) scores[i] = mask.Keeps(i) ? scores[i] : 0;
  } else {
    const Mask mask(arguments, tile, step, row);
    const int down = tile.token + row;
    const int across = step.column + threadIdx.x % 4 * 2;
    const int query = kKeepsKeys ? across : down;
    const int key = kKeepsKeys ? down : across;
    const Scorer corner(kTraits, arguments, tile.sequence, step.head, query);
    const float distance = corner.DistanceTo(key);
    float p[2];
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      const int queries_on = kKeepsKeys ? ColumnOf(i) : i / 2 % 2 * 8;
      const int keys_on = kKeepsKeys ? i / 2 % 2 * 8 : ColumnOf(i);
      const float score =
          kTraits.bias ? Scorer(kTraits, arguments, tile.sequence, step.head, query + queries_on)
                             .Score(kTraits, scores[i], key + keys_on)
                       : corner.Score(kTraits, scores[i], 0, distance + (keys_on - queries_on));
      const float power = Exp2(score * kLog2E - statistics.Lse(number, i));
      p[i % 2] = mask.Keeps(i) ? power : 0;
      scores[i] = p[i % 2] * corner.Derivative(kTraits, scores[i]);
      if (kTraits.softcap && i % 2 == 1) pairs[i / 2] = PackPair(kType, p[0], p[1]);
    }
  }
}
