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

enum Statistic { kLses, kDeltas };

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

  // Turns to one statistic of a step. While the tensor cores read shared memory, a load from it
  // takes hundreds of cycles, so it is made early as far as registers allow.
  template <Statistic kWhich>
  TILESMITH_INLINE void Fetch(u32 step) {
    quads_ = reinterpret_cast<const float4*>(shared + StatisticsAt(step)) + kWhich * kDelta / 4 +
             threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < Ahead(kWhich); ++i) ahead_[i] = quads_[8 * i];
  }

  template <Statistic kWhich>
  TILESMITH_INLINE float Of(int i) const {
    if constexpr (!kKeepsKeys) return of_rows_[kWhich][i / 2 % 2];
    const float4 four = i / 8 < Ahead(kWhich) ? ahead_[i / 8] : quads_[i / 8 * 8];
    if (i / 4 % 2 == 0) return i % 2 == 0 ? four.x : four.y;
    return i % 2 == 0 ? four.z : four.w;
  }

 private:
  static constexpr int Ahead(Statistic which) {
    if (!kKeepsKeys || kTraits.ChangesScores() || (which == kDeltas && kShape.early)) return 0;
    return kColumns > 64 && which == kDeltas ? 2 : Least(kColumns / 16, 4);
  }

  float of_rows_[2][2];
  const float4* quads_;
  float4 ahead_[4];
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

// Turns a step's products of Q and K into P. It is made before they start, to load what it needs.
class Softmax {
 public:
  TILESMITH_INLINE Softmax(const Arguments& arguments, const Tile& tile, const Step& step, int row)
      : arguments_(arguments),
        tile_(tile),
        step_(step),
        row_(row),
        masked_(step.mask != kAbsentBlock) {
#pragma unroll
    for (int i = 0; kTraits.bias && i < kElements; ++i) {
      bias_[i] = ScorerOf(QueriesOn(i)).Bias(kTraits, Corner(false) + KeysOn(i));
    }
  }

  // With soft-capping it leaves P times the score's derivative, and P itself in `pairs`.
  TILESMITH_INLINE void Apply(float* scores, u32* pairs, const Statistics& statistics) const {
    const Scorer scorer = ScorerOf(0);
    const float distance = scorer.DistanceTo(Corner(false));
    const auto power = [&](int i) {
      const float lse = statistics.Of<kLses>(i);
      if (!kTraits.ChangesScores()) return Exp2(scores[i] * (arguments_.scale * kLog2E) - lse);
      const float apart = distance + (KeysOn(i) - QueriesOn(i));
      return Exp2(scorer.Score(kTraits, scores[i], bias_[i], apart) * kLog2E - lse);
    };
    if constexpr (kTraits.softcap) {
      const Mask mask(arguments_, tile_, step_, row_);
      float p[2];
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        const float value = power(i);
        p[i % 2] = mask.Keeps(i) ? value : 0;
        scores[i] = p[i % 2] * scorer.Derivative(kTraits, scores[i]);
        if (i % 2 == 1) pairs[i / 2] = PackPair(kType, p[0], p[1]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kElements; ++i) scores[i] = power(i);
    }
  }

  // Follows Apply.
  TILESMITH_INLINE void ApplyMask(float* p) const {
    if (kTraits.softcap || !masked_) return;
    const Mask mask(arguments_, tile_, step_, row_);
#pragma unroll
    for (int i = 0; i < kElements; ++i) p[i] = mask.Keeps(i) ? p[i] : 0;
  }

 private:
  // The query or the key of element 0, and how far those of the others lie from it.
  TILESMITH_INLINE int Corner(bool query) const {
    return query == kKeepsKeys ? step_.column + threadIdx.x % 4 * 2 : tile_.token + row_;
  }
  static constexpr int QueriesOn(int i) { return kKeepsKeys ? ColumnOf(i) : i / 2 % 2 * 8; }
  static constexpr int KeysOn(int i) { return kKeepsKeys ? i / 2 % 2 * 8 : ColumnOf(i); }

  TILESMITH_INLINE Scorer ScorerOf(int queries_on) const {
    return Scorer(kTraits, arguments_, tile_.sequence, step_.head, Corner(true) + queries_on);
  }

  const Arguments& arguments_;
  const Tile& tile_;
  const Step& step_;
  const int row_;
  const bool masked_;
  float bias_[kElements];
};
