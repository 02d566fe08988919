// Hopper's forward attention. Expects attention's Definitions, kShape, and two products:
// MultiplyKeys for the scores and MultiplyValues for the output.
//
// A consumer's steps are one stream across its tiles. Each starts the scores of one block and the
// output of the block before, and works on the softmax meanwhile. So a tile's last product and its
// stores overlap the next tile's first block, and each piece of code is there once.
#include "kernels/attention/forward/producer.cuh"
#include "kernels/attention/forward/softmax.cuh"

constexpr int kOutputs = kShape.value_dim / 2;

template <typename Value, int kCount>
TILESMITH_INLINE void PinAll(Value (&values)[kCount]) {
#pragma unroll
  for (Value& value : values) Pin(value);
}

// A plain assignment is hoisted above its branch, into a second set of registers.
TILESMITH_INLINE void ClearInPlace(float& value) {
  asm volatile("and.b32 %0, %0, %1;" : "+f"(value) : "r"(gridDim.y - 1));
}

class Consumer {
 public:
  TILESMITH_INLINE Consumer(const Arguments& arguments, const Schedule& schedule, u32 warp)
      : arguments_(arguments), warp_(warp), strip_(schedule, warp) {}

  TILESMITH_INLINE void Run() {
    const float factor = ExponentFactor(arguments_);
    if (warp_ / 4 == kShape.consumers - 1) PassTurn();
    Softmax softmax;
    Mask mask;
    bool adds = false;
    int value_rows = kShape.keys;
#pragma unroll 1
    while (true) {
      blocks_.AwaitFull(kKeys);
      Step step = TheControl().steps[blocks_.Stage()];
      const u32 flags = Uniform(step.flags);
      const bool stops = flags & Step::kStop;
      if (flags == Step::kFirst || flags == (Step::kFirst | Step::kLast)) {
        queries_.AwaitFull(kQueries + warp_ / 4);
      }
      // The first step has no block before it and the last none of its own. Their products are
      // dropped, since a branch around one makes the compiler wait for each.
      const BlockCursor previous = {blocks_.count - 1};
      const bool has_previous = blocks_.count > 0;
      if (has_previous) previous.AwaitFull(kValues);
      if (kClearsValues && value_rows < kShape.keys) ClearValues(previous, value_rows);
      float scores[kScores];
      Multiply(scores, previous, adds);
      adds = !(flags & Step::kFirst);

      const Softmax finished = softmax;
      const Tile& tile = TheControl().tiles[queries_.count % kTilesKept];
      if (!adds) {
        softmax = {};
        mask.Start(tile.sequence, QueryIn(tile));
      }
      if (kClearsValues) value_rows = tile.sequence.keys - step.key;
      if constexpr (kTraits.block_mask) mask.LoadPartial(arguments_, step);
      AwaitProducts<1>();
      PinAll(scores);
      if (!kShape.copies_bias && !stops) Release(blocks_.Empty(kKeys));
      const u32 tile_count = queries_.count;
      if (flags & Step::kLast) {
        if (lane_ == 0) Arrive(queries_.Empty(kQueries + warp_ / 4));
        ++queries_.count;
      }

      float corrections[2];
      bool corrects = false;
      if (Uniform(!stops && mask.KeepsAny(arguments_, step))) {
        ToScores(scores, tile, step);
        mask.Apply(scores, arguments_, step);
        corrects = softmax.Take(scores, factor, corrections);
      } else {
        if (kShape.copies_bias && !stops) Release(blocks_.Empty(kKeys));
#pragma unroll
        for (float& score : scores) ClearInPlace(score);
      }

      AwaitProducts<0>();
      PinAll(outputs_);
      PinAll(probabilities_);
      if (has_previous) Release(previous.Empty(kValues));
#pragma unroll
      for (int i = 0; i < kScores / 2; ++i) {
        probabilities_[i] = PackPair(kType, scores[2 * i], scores[2 * i + 1]);
      }
      if (adds && corrects) {
#pragma unroll
        for (int i = 0; i < kOutputs; ++i) outputs_[i] *= corrections[i / 2 % 2];
      }
      if (!adds && has_previous) {
        Store(TheControl().tiles[(tile_count - 1) % kTilesKept], finished, factor);
      }
      if (stops) return;
      ++blocks_.count;
    }
  }

 private:
  // What follows a sequence's keys may be NaN, which a probability of zero would not stop.
  static constexpr bool kClearsValues =
      kTraits.lengths == kPacked || kTraits.lengths == kKeyLengths;

  // This thread's first.
  TILESMITH_INLINE int QueryIn(const Tile& tile) const {
    return tile.query + strip_.query + lane_ / 4;
  }

  TILESMITH_INLINE void PassTurn() const {
    if constexpr (kShape.ping_pong) NamedArrive(1 + (warp_ / 4 + 1) % kShape.consumers, 256);
  }

  TILESMITH_INLINE void Release(u32 barrier) const {
    if (lane_ >= kShape.cluster) return;
    if constexpr (kShape.cluster == 1) {
      Arrive(barrier);
    } else {
      ArriveInBlock(barrier, lane_);
    }
  }

  // Each consumer writes all the zeros, and so need not wait for the others.
  TILESMITH_INLINE void ClearValues(const BlockCursor& block, int rows) const {
    constexpr int kWords = kShape.keys * kSlabRowBytes / 16;
    uint4* const words = reinterpret_cast<uint4*>(shared + kShape.ValueOffset(block.Stage()));
#pragma unroll 1
    for (int i = max(rows, 0) * kSlabRowBytes / 16 + threadIdx.x % 128; i < kWords; i += 128) {
#pragma unroll
      for (int slab = 0; slab < SlabsOf(kShape.value_dim); ++slab) words[slab * kWords + i] = {};
    }
    FenceForCopies();
    NamedSync(4 + warp_ / 4, 128);
  }

  // Commits the scores' products, and then the output's.
  TILESMITH_INLINE void Multiply(float* scores, const BlockCursor& previous, bool adds) {
    // An address also holds its block's rank.
    const u32 base = Uniform(SharedAddress(shared)) / 16 % 0x4000;
    const u32 queries = base + kShape.QueryOffset(queries_.Stage(), warp_ / 4) / 16u;
    const u32 keys = base + kShape.KeyOffset(blocks_.Stage()) / 16u;
    const u32 values = base + kShape.ValueOffset(previous.Stage()) / 16u;
    if constexpr (kShape.ping_pong) NamedSync(1 + warp_ / 4, 256);
    BeginProducts();
#pragma unroll
    for (int part = 0; part < kShape.head_dim / 16; ++part) {
      const auto describe = [part](u32 words, int rows) {
        return MatrixDescriptor(words + part / 4 * rows * kSlabRowBytes / 16 + part % 4 * 2,
                                kSlabRowBytes, 16);
      };
      MultiplyKeys(scores, describe(queries, 64), describe(keys, kShape.keys), part > 0);
    }
    CommitProducts();
    BeginProducts();
#pragma unroll
    for (int part = 0; part < kShape.keys / 16; ++part) {
      MultiplyValues(outputs_, probabilities_ + 4 * part,
                     MatrixDescriptor(values + part * kSlabRowBytes, kSlabRowBytes,
                                      kShape.keys * kSlabRowBytes),
                     adds || part > 0);
    }
    CommitProducts();
    PassTurn();
  }

  TILESMITH_INLINE void ToScores(float* scores, const Tile& tile, const Step& step) const {
    if constexpr (kTraits.ChangesScores()) {
      ChangeScores(scores, arguments_, tile, tile.head + strip_.head, QueryIn(tile), step,
                   SharedAddress(shared) + kShape.KeyOffset(blocks_.Stage()) + kShape.KeyBytes() +
                       warp_ * kWarpSlabBytes);
      __syncwarp();
      if constexpr (kShape.copies_bias) Release(blocks_.Empty(kKeys));
    } else if (arguments_.scale < 0) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        scores[i] = -scores[i];
        // This keeps the branch, which is next to never taken.
        Pin(scores[i]);
      }
    }
  }

  TILESMITH_INLINE void Store(const Tile& tile, const Softmax& softmax, float factor) {
    const int head = tile.head + strip_.head;
    const int first = tile.query + strip_.query;
    const int rows = tile.sequence.queries - first;
    u32 pairs[kOutputs / 2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = softmax.sums[half] + __shfl_xor_sync(~0U, softmax.sums[half], 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      const int row = lane_ / 4 + 8 * half;
      if (arguments_.lse != nullptr && lane_ % 4 == 0 && row < rows) {
        arguments_.lse[QueryIndex(arguments_, tile.sequence, head, first + row)] =
            softmax.references[half] * factor * (1 / kLog2E) + __logf(sum);
      }
      const float inverse = sum == 0 ? 0 : __fdividef(1, sum);
#pragma unroll
      for (int i = half; i < kOutputs / 2; i += 2) {
        pairs[i] = PackPair(kType, outputs_[2 * i] * inverse, outputs_[2 * i + 1] * inverse);
      }
    }
    u16* const start =
        arguments_.o.Row(tile.sequence.batch, head, tile.sequence.query_start + first);
    const i64 stride = arguments_.o.token_stride;
    if constexpr (kShape.staged) {
      StoreStaged(pairs, start + lane_ / 8 * stride + lane_ % 8 * 8, 4 * stride, rows - lane_ / 8);
    } else {
#pragma unroll
      for (int i = 0; i < kTraits.value_dim / 4; ++i) {
        const int row = lane_ / 4 + i % 2 * 8;
        if (row < rows)
          reinterpret_cast<u32*>(start + row * stride)[i / 2 * 4 + lane_ % 4] = pairs[i];
      }
    }
  }

  // A slab at a time goes through the warp's own buffer, and leaves it as whole lines. Each lane
  // stores 16 bytes of every fourth row.
  TILESMITH_INLINE void StoreStaged(const u32* pairs, u16* start, i64 stride, int rows) const {
    const u32 offset = kShape.StagingOffset(warp_);
#pragma unroll
    for (int first = 0; first < kShape.value_dim; first += kSlab) {
      __syncwarp();
#pragma unroll
      for (int column = 0; column < Least(kSlab, kShape.value_dim - first); column += 16) {
        const u32 place = lane_ % 16 * kSlabRowBytes + lane_ / 16 * 16 + 2 * column;
        StoreMatrices<false>(true, SharedAddress(shared) + offset + Swizzle(place, kSlabRowBytes),
                             pairs + (first + column) / 4);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 words = *reinterpret_cast<const uint4*>(
            shared + offset + Swizzle(4 * i * kSlabRowBytes + 16 * lane_, kSlabRowBytes));
        if (4 * i < rows && first + lane_ % 8 * 8 < kTraits.value_dim) {
          *reinterpret_cast<uint4*>(start + i * stride + first) = words;
        }
      }
    }
  }

  const Arguments& arguments_;
  const u32 warp_;
  const int lane_ = threadIdx.x % 32;
  const Strip strip_;
  BlockCursor blocks_;
  QueryCursor queries_;
  float outputs_[kOutputs];
  u32 probabilities_[kScores / 2];
};

extern "C" __global__ void __launch_bounds__(kShape.Threads(), 1)
    Attention(const __grid_constant__ Maps maps, const __grid_constant__ Arguments arguments,
              const __grid_constant__ Schedule schedule) {
  const u32 warp = Uniform(threadIdx.x / 32);
  SetUp(warp);
  if (warp >= kShape.Warps()) {
    if constexpr (kShape.consumers > 1) ShrinkRegisters<kShape.ProducerRegisters()>();
    if (warp == kShape.Warps()) Producer(maps, arguments, schedule).Run();
  } else {
    if constexpr (kShape.consumers > 1) GrowRegisters<kShape.ConsumerRegisters()>();
    WaitForPredecessor();
    Consumer(arguments, schedule, warp).Run();
  }
}
