// One pass of attention's backward kernel on Hopper. Expects attention's definitions, the constant
// kShape, and the products Scores, SumX, SumY and Share for its widths.
#include "kernels/attention/backward/producer.cuh"
#include "kernels/attention/backward/scores.cuh"

static_assert(kShape.IsValid());
static_assert(!kTraits.block_mask || kBlockSide % kColumns == 0);

// A warpgroup. One that sums for X computes dP and dS, and one that sums for Y computes S and P.
// Only in a divided pass does it leave either to the other warpgroup.
template <bool kSumsX, bool kSumsY>
class Consumer {
 public:
  TILESMITH_INLINE Consumer(const Arguments& arguments, const Workspace& workspace, u32 group)
      : arguments_(arguments), workspace_(workspace), strip_(kDivides ? 0 : group) {}

  TILESMITH_INLINE void Run() {
    const Control& control = TheControl();
    if (strip_ == 1) PassTurn();
#pragma unroll 1
    for (;; ++work_) {
      Use(control.kept_full, kShape.kept, work_).Await();
      const Work& work = control.works[work_ % kWorks];
      const int steps = Uniform(work.steps);
      if (steps < 0) return;
      Statistics statistics(arguments_, workspace_, work.tile, Row());
      Sums sums = {};
      PinSums(sums);
#pragma unroll 1
      for (int i = 0; i < steps; ++i, ++step_) RunStep(sums, work.tile, statistics, i > 0);
      if (kFuses && steps > 0) {
        float share[kShareElements];
        const bool finishes = Finishes();
        Use(&control.exchanged, 1, step_).AwaitPrevious();
        BeginProducts();
        MultiplyShare(share);
        AwaitProducts<0>();
        PinAll(share);
        Use(control.kept_empty, kShape.kept, work_).Signal();
        PutShare(share, work.tile.sequence, finishes);
      } else {
        Use(control.kept_empty, kShape.kept, work_).Signal();
      }
      Store(sums, work);
    }
  }

 private:
  static constexpr bool kFuses = kShape.pass == kFused;
  static constexpr bool kDivides = kShape.pass == kDivided;
  static constexpr bool kScores = kSumsY || !kDivides;
  static constexpr int kXPieces = PiecesOf(kShape.x_size);
  static constexpr int kYPieces = PiecesOf(kShape.y_size);
  static constexpr int kShareElements = kShape.ShareColumns() / 2;

  struct Sums {
    float x[16 * kXPieces];
    float y[16 * kYPieces];
  };

  static TILESMITH_INLINE void PinSums(Sums& sums) {
    if constexpr (kSumsX) PinAll(sums.x);
    if constexpr (kSumsY) PinAll(sums.y);
  }

  TILESMITH_INLINE int Row() const { return 64 * strip_ + RowInGroup(); }

  TILESMITH_INLINE void AwaitTurn() const {
    if constexpr (kShape.ping_pong) NamedSync(1 + strip_, 256);
  }
  TILESMITH_INLINE void PassTurn() const {
    if constexpr (kShape.ping_pong) NamedArrive(2 - strip_, 256);
  }

  // For a tile at `offset` whose chunks have `rows` rows.
  TILESMITH_INLINE u64 Descriptor(u32 offset, int rows) const {
    return MatrixDescriptor(base_words_ + offset / 16, 128, 128 * rows);
  }

  // The kept rows times the step's, over `size` elements from a chunk on: S or dP.
  TILESMITH_INLINE void MultiplyScores(float* scores, int chunk, int size) const {
    const u64 kept = Descriptor(KeptAt(work_) + strip_ * 64 * 128, 0);
    const u64 streamed = Descriptor(StageAt(step_), 0);
#pragma unroll
    for (int i = 0; 16 * i < size; ++i) {
      Scores(scores, Advance(kept, (chunk + i / 4) * kRows * 128 + i % 4 * 32),
             Advance(streamed, (chunk + i / 4) * kColumns * 128 + i % 4 * 32), i > 0);
    }
    CommitProducts();
  }

  static TILESMITH_INLINE u64 Advance(u64 descriptor, u32 bytes) {
    return descriptor >> 32 << 32 | u32(descriptor) + bytes / 16;
  }

  // Adds dS times the step's X, or P times its Y.
  template <bool kOfY>
  TILESMITH_INLINE void MultiplySums(Sums& sums, const u32* pairs) const {
    const u64 streamed = Descriptor(StageAt(step_), kColumns);
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) {
      if constexpr (kOfY) {
        SumY(sums.y, pairs + 4 * i, Advance(streamed, (kXChunks * kColumns + 16 * i) * 128), true);
      } else {
        SumX(sums.x, pairs + 4 * i, Advance(streamed, 16 * i * 128), true);
      }
    }
    CommitProducts();
  }

  static TILESMITH_INLINE u32 HandedAt(u32 step) {
    return kShape.HandedOffset() + step % 2 * kShape.HandedBytes();
  }

  // This warpgroup's half of dS K, for the step before. The delay lets the two drift apart by most
  // of a step, so that one multiplies while the other exponentiates.
  TILESMITH_INLINE void MultiplyShare(float* share) const {
    constexpr int kChunkBytes = 128 * kRows;
    constexpr int kKeysApart = kColumns > 64 ? 0 : (kXChunks > 1 ? kChunkBytes : 64);
    const u64 ds = Descriptor(HandedAt(step_ - 1) + (kColumns > 64 ? strip_ * kChunkBytes : 0), 0);
    const u64 keys = Descriptor(KeptAt(work_) + strip_ * kKeysApart, 0);
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      Share(share, Advance(ds, 16 * i * 128), Advance(keys, 16 * i * 128), i > 0);
    }
    CommitProducts();
  }

  // Whether the step before has the last share of its tile.
  TILESMITH_INLINE bool Finishes() const {
    return kFuses && TheControl().steps[(step_ - 1) % kSteps].is_last;
  }

  // Leaves the share for the adders, or finishes dQ with it.
  TILESMITH_INLINE void PutShare(float* share, const Sequence& sequence, bool finishes) {
    constexpr int kPieces = kShareElements / 16;
    const Control& control = TheControl();
    const u32 number = step_ - 1;
    float4* const pieces =
        reinterpret_cast<float4*>(shared + ShareAt(number) + strip_ * kShape.ShareBytes() / 2);
    AwaitShareBuffer(number);
    if (!finishes) {
      LayPieces<kPieces>(share, pieces);
      return Use(control.share_full, 2, number).Signal();
    }
    const Step& step = control.steps[number % kSteps];
    if (step.turn > 0) {
      Await(Use(control.sums_loaded, 2, number).barrier, loads_ >> number % 2 & 1);
      loads_ ^= 1 << number % 2;
      AddPieces<kPieces>(share, pieces);
    }
    Use(control.share_full, 2, number).Signal();
    const int query = step.column + (kColumns > 64 ? 64 * strip_ : 0);
    const int column = kColumns > 64 ? 0 : kShape.ShareColumns() * strip_;
    const Heads& tensor = workspace_.q_gradient;
    StorePieces<kPieces>(
        share, arguments_.scale,
        tensor.Row(sequence.batch, step.head, sequence.query_start + query) + column,
        tensor.token_stride, sequence.queries - query, kShape.x_size - column);
  }

  TILESMITH_INLINE void HandDs(const u32* pairs) const {
    const u32 row = 64 * strip_ + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16;
    const u32 place = Swizzle(128 * row + threadIdx.x % 32 / 16 * 16, 128);
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) {
      StoreMatrices<false>(
          true,
          SharedAddress(shared) + HandedAt(step_) + i / 4 * 128 * kRows + (place ^ i % 4 * 32),
          pairs + 4 * i);
    }
  }

  // Passes P from the warpgroup that has it to the other.
  TILESMITH_INLINE void HandP(float* p) const {
    const Use full(&TheControl().handed_full, 1, step_);
    const Use empty(&TheControl().handed_empty, 1, step_);
    float4* const quads = reinterpret_cast<float4*>(shared + HandedAt(0)) + threadIdx.x % 128;
    kScores ? empty.AwaitPrevious() : full.Await();
#pragma unroll
    for (int i = 0; i < kElements; i += 4) {
      if constexpr (kScores) {
        quads[32 * i] = {p[i], p[i + 1], p[i + 2], p[i + 3]};
      } else {
        const float4 quad = quads[32 * i];
        p[i] = quad.x, p[i + 1] = quad.y, p[i + 2] = quad.z, p[i + 3] = quad.w;
      }
    }
    (kScores ? full : empty).Signal();
  }

  TILESMITH_INLINE void RunStep(Sums& sums, const Tile& tile, Statistics& statistics,
                                bool follows) {
    const Control& control = TheControl();
    constexpr bool kEarly = kSumsY && (kShape.early || kDivides);
    // The bias waits in the registers of dP.
    constexpr bool kLate = kScores && kTraits.bias;
    float p[kElements];
    float ds[kElements];
    u32 p_pairs[kElements / 2];
    u32 ds_pairs[kElements / 2];
    Use(control.stage_full, kShape.stages, step_).Await();
    const Softmax softmax(arguments_, tile, control.steps[step_ % kSteps], Row());
    statistics.Fetch<kScores ? kLses : kDeltas>(step_);
    const bool finishes = Finishes();
    AwaitTurn();
    BeginProducts();
    if constexpr (kScores) MultiplyScores(p, 0, kShape.x_size);
    if constexpr (kSumsX && !kLate) MultiplyScores(ds, kXChunks, kShape.y_size);
    PassTurn();
    if constexpr (kScores) {
      AwaitProducts<kSumsX && !kLate>();
      PinAll(p);
      softmax.Apply(p, p_pairs, statistics);
      if constexpr (kSumsX) statistics.Fetch<kDeltas>(step_);
      softmax.ApplyMask(p);
    }
    if constexpr (kSumsX && kLate) {
      PinAll(p);
      BeginProducts();
      MultiplyScores(ds, kXChunks, kShape.y_size);
    }
    if constexpr (kEarly) {
      if constexpr (!kTraits.softcap) PackAll(p, p_pairs);
      BeginProducts();
      MultiplySums<true>(sums, p_pairs);
    }
    if constexpr (kDivides) HandP(p);
    if constexpr (kSumsX) {
      AwaitProducts<kEarly>();
      PinAll(ds);
#pragma unroll
      for (int i = 0; i < kElements; ++i) ds[i] = p[i] * (ds[i] - statistics.Of<kDeltas>(i));
      PackAll(ds, ds_pairs);
      if constexpr (kSumsY && !kEarly && !kTraits.softcap) PackAll(p, p_pairs);
      float share[kShareElements];
      // The other warpgroup has then written the last step's dS, and read the one before.
      if constexpr (kFuses) Use(&control.exchanged, 1, step_).AwaitPrevious();
      AwaitTurn();
      BeginProducts();
      // A work's first share is of nothing, and is dropped. A branch would serialise the products.
      if constexpr (kFuses) MultiplyShare(share);
      if constexpr (kSumsY && !kEarly) MultiplySums<true>(sums, p_pairs);
      MultiplySums<false>(sums, ds_pairs);
      PassTurn();
      if constexpr (kFuses) {
        HandDs(ds_pairs);
        AwaitProducts<kEarly ? 1 : 2>();
        PinAll(share);
        Use(&control.ds_written, 1, step_).Signal();
        if (follows) PutShare(share, tile.sequence, finishes);
      }
    }
    AwaitProducts<0>();
    PinSums(sums);
    Use(control.stage_empty, kShape.stages, step_).Signal();
  }

  TILESMITH_INLINE void Store(const Sums& sums, const Work& work) const {
    if (kKeepsKeys && workspace_.splits > 1) {
      float4* const pieces = workspace_.key_sums +
                             (u64{work.number} * (kRows / 64) + strip_) * kKeyPieces * kPieceQuads;
      if constexpr (kSumsX) LayPieces<kXPieces>(sums.x, pieces);
      if constexpr (kSumsY) LayPieces<kYPieces>(sums.y, pieces + kXPieces * kPieceQuads);
      return;
    }
    const Sequence& sequence = work.tile.sequence;
    const int row = work.tile.token + 64 * strip_;
    const int token = (kKeepsKeys ? sequence.key_start : sequence.query_start) + row;
    const int rows = RowsOf(sequence) - row;
    if constexpr (kSumsX) {
      const Heads& x = kKeepsKeys ? workspace_.k_gradient : workspace_.q_gradient;
      StorePieces<kXPieces>(sums.x, arguments_.scale, x.Row(sequence.batch, work.tile.head, token),
                            x.token_stride, rows, kShape.x_size);
    }
    if constexpr (kSumsY) {
      const Heads& y = workspace_.v_gradient;
      StorePieces<kYPieces>(sums.y, 1, y.Row(sequence.batch, work.tile.head, token), y.token_stride,
                            rows, kShape.y_size);
    }
  }

  const Arguments& arguments_;
  const Workspace& workspace_;
  // Which 64 of the kept rows it has.
  const u32 strip_;
  const u32 base_words_ = SharedAddress(shared) / 16 % 0x4000;
  // The numbers of the present ones.
  u32 work_ = 0;
  u32 step_ = 0;
  // A bit for each barrier of sums_loaded: the parity of its next use.
  u32 loads_ = 0;
};

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    Backward(const __grid_constant__ Maps maps, const __grid_constant__ Arguments arguments,
             const __grid_constant__ Workspace workspace,
             const __grid_constant__ Schedule schedule) {
  const u32 warp = Uniform(threadIdx.x / 32);
  SetUpBarriers();
  if (warp == 8 && threadIdx.x % 32 < 2) {
    PrefetchMap(maps.kept[threadIdx.x % 32]);
    PrefetchMap(maps.streamed[threadIdx.x % 32]);
  }
  __syncthreads();
  // The queries' pass needs nothing from the keys', and takes each multiprocessor that it leaves.
  // It cannot start before the statistics are there, and does not end before the keys' pass.
  if constexpr (kKeepsKeys) WaitForPredecessor();
  AdmitSuccessor();
  if (warp >= 8) {
    ShrinkRegisters<24>();
    if (warp == 8) {
      Producer(maps, arguments, workspace, schedule).Run();
      if constexpr (!kKeepsKeys) WaitForPredecessor();
    } else if (kShape.pass == kFused && ElectOne()) {
      warp == 11 ? RelayDs() : AddShares(workspace, schedule, warp - 9);
    }
    return;
  }
  GrowRegisters<240>();
  if constexpr (kShape.pass != kDivided) {
    Consumer<true, kKeepsKeys>(arguments, workspace, warp / 4).Run();
  } else if (warp < 4) {
    Consumer<false, true>(arguments, workspace, 0).Run();
  } else {
    Consumer<true, false>(arguments, workspace, 1).Run();
  }
}
