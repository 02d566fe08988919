// A warp's way from the products of its 16 queries with a block of keys to their probabilities.
// Value i of a thread is of its query i / 2 % 2, and of key 8 * (i / 4) + i % 2 from its first.
#pragma once

#include "kernels/attention/forward/pipeline.cuh"
#include "kernels/device/ampere.cuh"

constexpr int kScores = kShape.keys / 2;
constexpr float kMinusInfinity = __builtin_bit_cast(float, 0xFF800000);

TILESMITH_INLINE constexpr int ColumnOf(int i) { return i / 4 * 8 + i % 2; }

// What the masks leave of one step, for a thread's two queries.
class Mask {
 public:
  TILESMITH_INLINE void Start(const Sequence& sequence, int query) {
    // A warp with no query sees nothing.
    keys_ = query - int(threadIdx.x % 32 / 4) < sequence.queries ? sequence.keys : 0;
    end_ = query + sequence.shift + 1;
    query_ = query;
  }

  // Early, since it reads device memory.
  TILESMITH_INLINE void LoadPartial(const Arguments& arguments, const Step& step) {
    if (step.entry < kFirstPartial) return;
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) {
      bits_[i % 2][i / 2] =
          KeptKeys(arguments, step.entry, query_ + i % 2 * 8, step.key + i / 2 * 32);
    }
  }

  // These are the same in all lanes.
  TILESMITH_INLINE bool KeepsAny(const Arguments& arguments, const Step& step) const {
    if (kTraits.block_mask && step.entry == kAbsentBlock) return false;
    return step.key < End(15 - Row()) &&
           (!kTraits.causal || step.key + kShape.keys > end_ - Row() - arguments.window);
  }

  TILESMITH_INLINE void Apply(float* scores, const Arguments& arguments, const Step& step) const {
    const int first = step.key + threadIdx.x % 4 * 2;
    if (step.key + kShape.keys > End(-Row())) {
      const int ends[2] = {End(0) - first, End(8) - first};
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (ColumnOf(i) >= ends[i / 2 % 2]) scores[i] = kMinusInfinity;
      }
    }
    if (kTraits.causal && step.key < end_ + 15 - Row() - arguments.window) {
      const int start = end_ - arguments.window - first;
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (ColumnOf(i) - i / 2 % 2 * 8 < start) scores[i] = kMinusInfinity;
      }
    }
    if (kTraits.block_mask && step.entry >= kFirstPartial) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        const u32 bits = bits_[i / 2 % 2][ColumnOf(i) / 32] >> threadIdx.x % 4 * 2;
        if (!(bits >> ColumnOf(i) % 32 & 1)) scores[i] = kMinusInfinity;
      }
    }
  }

 private:
  static constexpr int kWords = (kShape.keys + 31) / 32;

  static TILESMITH_INLINE int Row() { return threadIdx.x % 32 / 4; }
  // Of the keys of the query that lies `rows` below this thread's first.
  TILESMITH_INLINE int End(int rows) const {
    return kTraits.causal ? min(end_ + rows, keys_) : keys_;
  }

  int keys_;
  int end_;
  int query_;
  u32 bits_[2][kWords];
};

// Scales, caps and biases the products. `bias` is the address of the warp's copy, if it has one.
TILESMITH_INLINE void ChangeScores(float* scores, const Arguments& arguments, const Tile& tile,
                                   int head, int query, const Step& step, u32 bias) {
  const Scorer scorers[2] = {Scorer(kTraits, arguments, tile.sequence, head, query),
                             Scorer(kTraits, arguments, tile.sequence, head, query + 8)};
  const u32 lane = threadIdx.x % 32;
  const int first = step.key + lane % 4 * 2;
  const float distance = scorers[0].DistanceTo(first);
  u32 pairs[4] = {};
#pragma unroll
  for (int i = 0; i < kScores; ++i) {
    const int half = i / 2 % 2;
    if constexpr (kTraits.bias && !kShape.copies_bias) {
      scores[i] = scorers[half].Score(kTraits, scores[i], first + ColumnOf(i));
      continue;
    }
    if (kShape.copies_bias && i % 8 == 0) {
      const u32 place = lane % 16 * kSlabRowBytes + lane / 16 * 16 + ColumnOf(i) % kSlab * 2;
      LoadMatrices<4, false>(bias + ColumnOf(i) / kSlab * kShape.Warps() * kWarpSlabBytes +
                                 Swizzle(place, kSlabRowBytes),
                             pairs);
    }
    const u32 pair = pairs[i / 2 % 4];
    const float term = kType == kFp16 ? HalfToFloat(i % 2 ? pair >> 16 : pair)
                                      : BitCast<float>(i % 2 ? pair & 0xFFFF0000 : pair << 16);
    scores[i] = scorers[half].Score(kTraits, scores[i], term, distance + (ColumnOf(i) - 8 * half));
  }
}

// What turns a score into a power of two. Products that nothing else changes are scaled by it too.
TILESMITH_INLINE float ExponentFactor(const Arguments& arguments) {
  // Zero would turn minus infinity into NaN.
  return kTraits.ChangesScores() ? kLog2E : fmaxf(fabsf(arguments.scale) * kLog2E, 1e-30F);
}

// The running state of a thread's two queries. Their probabilities are taken against a reference
// that follows the largest score only in strides, so that the output is seldom rescaled.
struct Softmax {
  // Returns whether the output must be multiplied by `corrections`. It is the same in all lanes.
  TILESMITH_INLINE bool Take(float* scores, float factor, float* corrections) {
    float parts[4];
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      parts[i % 4] = i < 4 ? scores[i] : fmaxf(parts[i % 4], scores[i]);
    float largest[2] = {fmaxf(parts[0], parts[1]), fmaxf(parts[2], parts[3])};
    // Probabilities stay below 2 to this power.
    constexpr float kStride = 8;
    const bool moves = __any_sync(~0U, (largest[0] - references[0]) * factor > kStride ||
                                           (largest[1] - references[1]) * factor > kStride);
    if (moves) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        largest[half] = fmaxf(largest[half], __shfl_xor_sync(~0U, largest[half], 1));
        largest[half] = fmaxf(largest[half], __shfl_xor_sync(~0U, largest[half], 2));
        const float rise = (largest[half] - references[half]) * factor;
        corrections[half] = rise > kStride ? Exp2(-rise) : 1;
        if (rise > kStride) references[half] = largest[half];
        sums[half] *= corrections[half];
      }
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const int half = i / 2 % 2;
      const float reference = references[half] == kMinusInfinity ? 0 : references[half];
      // A bias may be so large that rounding its product with the factor would overflow the power.
      scores[i] = Exp2(kTraits.bias ? (scores[i] - reference) * factor
                                    : fmaf(scores[i], factor, -(reference * factor)));
      parts[i % 4] = i < 4 ? scores[i] : parts[i % 4] + scores[i];
    }
    sums[0] += parts[0] + parts[1];
    sums[1] += parts[2] + parts[3];
    return moves;
  }

  float references[2] = {kMinusInfinity, kMinusInfinity};
  // This thread's share of the denominators.
  float sums[2] = {};
};
