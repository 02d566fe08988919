// The products and the running softmax of a warp's rows.
#pragma once

#include "kernels/attention/warp/work.cuh"

// Plain scores are kept in units of ln 2. Others stay as they are, since a bias may be the lowest
// finite number.
inline constexpr float kExponentPerScore = kTraits.ChangesScores() ? kLog2E : 1;
// A row's top score starts here and not at minus infinity, so that no difference is NaN.
inline constexpr float kLowest = -0x1.fffffep127F;

TILESMITH_INLINE float Weight(float score, float top) {
  return Exp2((score - top) * kExponentPerScore);
}

// A thread has the columns 2 * (lane % 4) and the next, of every eight, in the rows Row(i).
class Rows {
 public:
  static constexpr int kCount = kShape.ThreadRows();
  static constexpr int kValueGroups = kShape.value.Words();

  static TILESMITH_INLINE int Row(int i) { return WarpRow() + Lane() / 4 + 8 * i; }
  static TILESMITH_INLINE int Column() { return Lane() % 4 * 2; }

  TILESMITH_INLINE Rows() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) tops[i] = kLowest;
  }

  TILESMITH_INLINE float& Sum(int i, int group, int column) {
    return sums_[i / 2][group][i % 2 * 2 + column];
  }

  TILESMITH_INLINE void MultiplyKeys(u32 keys) {
    constexpr Layout kLayout = kShape.key;
    // With only eight rows, the other eight repeat them.
    const u32 query_place = SharedAddress(shared) +
                            kLayout.Place(WarpRow() + Lane() % (kCount > 1 ? 16 : 8), Lane() / 16);
    const u32 key_place = keys + kLayout.Place(Lane() / 16 * 8 + Lane() % 8, Lane() / 8 % 2);
#pragma unroll
    for (int i = 0; i < kFragments * kKeyGroups * 4; ++i) {
      scores_[i / 4 / kKeyGroups][i / 4 % kKeyGroups][i % 4] = 0;
    }
#pragma unroll
    for (int word = 0; word < kLayout.Words(); word += 2) {
      u32 a[kFragments][4];
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        LoadMatrices<4, false>(kLayout.Move(query_place, 16 * i, word), a[i]);
      }
#pragma unroll
      for (int group = 0; group < kKeyGroups; group += 2) {
        u32 b[4];
        LoadMatrices<4, false>(kLayout.Move(key_place, 8 * group, word), b);
        Multiply(scores_, group, a, b);
      }
    }
  }

  // Turns the products of the step at `key` into scores, and masks them.
  TILESMITH_INLINE void Score(const Arguments& arguments, const Tile& tile, int key) {
    const int first = key + Column();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Scorer scorer(kTraits, arguments, tile.sequence, tile.Head(Row(i)), tile.Query(Row(i)));
      ForEachScore(i, [&](float& score, int offset) {
        score = kTraits.ChangesScores()
                    ? scorer.Score(kTraits, score, scorer.Bias(kTraits, first + offset),
                                   scorer.DistanceTo(first) + offset)
                    : score * (arguments.scale * kLog2E);
      });
      if constexpr (kTraits.block_mask) MaskBlock(arguments, tile, key, i);
    }
    if (tile.SeesAll(key)) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int from = tile.sequence.FirstKey(kTraits, tile.Query(Row(i))) - first;
      const int to = tile.sequence.KeyEnd(kTraits, tile.Query(Row(i))) - first;
      ForEachScore(i, [&](float& score, int offset) {
        if ((kTraits.causal && offset < from) || offset >= to) score = Masked();
      });
    }
  }

  // Turns scores into weights. A row's top lags behind its highest score until a weight would pass
  // 2^8, so the sums are seldom rescaled.
  TILESMITH_INLINE void Weigh() {
    constexpr float kLag = 8 / kExponentPerScore;
    float highest[kCount];
    bool rises = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      highest[i] = Masked();
      ForEachScore(i, [&](float& score, int) { highest[i] = fmaxf(highest[i], score); });
      rises |= highest[i] - tops[i] > kLag;
    }
    if (__any_sync(~0U, rises)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float top = fmaxf(highest[i], __shfl_xor_sync(~0U, highest[i], 1));
        top = fmaxf(top, __shfl_xor_sync(~0U, top, 2));
        if (!(top - tops[i] > kLag)) top = tops[i];
        const float factor = Weight(tops[i], top);
        tops[i] = top;
        totals[i] *= factor;
#pragma unroll
        for (int j = 0; j < 2 * kValueGroups; ++j) Sum(i, j / 2, j % 2) *= factor;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ForEachScore(i, [&](float& score, int) {
        score = Weight(score, tops[i]);
        totals[i] += score;
      });
    }
  }

  TILESMITH_INLINE void MultiplyValues(u32 values) {
    constexpr Layout kLayout = kShape.value;
    const u32 place = values + kLayout.Place(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int piece = 0; piece < kKeyGroups / 2; ++piece) {
      u32 a[kFragments][4];
#pragma unroll
      for (int i = 0; i < 4 * kFragments; ++i) {
        const float* const pair = scores_[i / 4][2 * piece + i / 2 % 2] + i % 2 * 2;
        a[i / 4][i % 4] = i % 2 < kCount ? PackPair(kType, pair[0], pair[1]) : 0;
      }
#pragma unroll
      for (int group = 0; group < kValueGroups; group += 2) {
        u32 b[4];
        LoadMatrices<4, true>(kLayout.Move(place, 16 * piece, group), b);
        Multiply(sums_, group, a, b);
      }
    }
  }

  // Until this is called, each of a row's four lanes has only its own part of the total.
  TILESMITH_INLINE void AddUpTotals() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      totals[i] += __shfl_xor_sync(~0U, totals[i], 1);
      totals[i] += __shfl_xor_sync(~0U, totals[i], 2);
    }
  }

  float tops[kCount];
  float totals[kCount] = {};

 private:
  static constexpr int kFragments = kShape.warp_rows / 16;
  static constexpr int kKeyGroups = kShape.keys / 8;

  static TILESMITH_INLINE float Masked() { return BitCast<float>(0xFF800000U); }

  // Adds to two neighbouring groups of columns.
  static TILESMITH_INLINE void Multiply(auto& sums, int group, const auto& a, const u32* b) {
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      Mma<kType, kType>(sums[i / 2][group + i % 2], a[i / 2], b + i % 2 * 2);
    }
  }

  // Gives each score of a row, with its key's distance from the thread's first.
  TILESMITH_INLINE void ForEachScore(int i, auto visit) {
#pragma unroll
    for (int j = 0; j < 2 * kKeyGroups; ++j) {
      visit(scores_[i / 2][j / 2][i % 2 * 2 + j % 2], j / 2 * 8 + j % 2);
    }
  }

  TILESMITH_INLINE void MaskBlock(const Arguments& arguments, const Tile& tile, int key, int i) {
    const int query = tile.Query(Row(i));
    const int entry =
        BlockRow(arguments, tile.sequence, tile.Head(Row(i)), query)[key / kBlockSide];
    if (__all_sync(~0U, entry == kFullBlock)) return;
    u32 kept[(kShape.keys + 31) / 32];
#pragma unroll
    for (int offset = 0; offset < kShape.keys; offset += 32) {
      kept[offset / 32] = KeptKeys(arguments, entry, query, key + offset) >> (key % 32 + Column());
    }
    ForEachScore(i, [&](float& score, int offset) {
      if ((kept[offset / 32] >> offset % 32 & 1) == 0) score = Masked();
    });
  }

  float scores_[kFragments][kKeyGroups][4];
  float sums_[kFragments][kValueGroups][4] = {};
};
