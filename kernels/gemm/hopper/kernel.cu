// The Hopper GEMM: one producer thread feeds warpgroups of consumers through a ring of stages.
// Expects GemmOutput's definitions, the constant kShape, and Wgmma for its types and width.
#include "kernels/gemm/hopper/producer.cuh"
#include "kernels/gemm/hopper/tile.cuh"

static_assert(kShape.IsValid());

// Enqueues the products of one slab for one repeat.
TILESMITH_INLINE void MultiplySlab(Quad* fragments, u32 stage_data, int slab, int repeat,
                                   const Warp& warp, bool accumulate) {
  constexpr int kPWidth = kShape.p_k_major ? kSlabBytes : 2 * Shape::ChunkOf(kShape.tile_p);
  constexpr int kQWidth = kShape.q_k_major ? kSlabBytes : 2 * Shape::ChunkOf(kShape.tile_q);
  const u32 team_rows = warp.InTeam() / 4 * kRepeats * 64;
  const u64 p = MatrixDescriptor(stage_data + team_rows * kSlabBytes, kPWidth, 64 * kPWidth);
  const u64 q = MatrixDescriptor(stage_data, kQWidth, 64 * kQWidth);
  // Descriptors count 16 bytes, and these sums never carry out of the address.
  const auto moved = [](u64 descriptor, u32 bytes) {
    return descriptor >> 32 << 32 | (static_cast<u32>(descriptor) + bytes / 16);
  };
  const int start = slab * kShape.SlabBytes();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    Wgmma(fragments->sums,
          moved(p, start + repeat * 64 * kSlabBytes + i * (kShape.p_k_major ? 32 : 16 * kPWidth)),
          moved(q, start + kShape.tile_p * kSlabBytes + i * (kShape.q_k_major ? 32 : 16 * kQWidth)),
          accumulate || i > 0);
  }
}

TILESMITH_INLINE void PinAll(Quad* fragments, int count) {
#pragma unroll
  for (int i = 0; i < 4 * count; ++i) Pin(fragments[i / 4].sums[i % 4]);
}

// The factors of one slab of an fp8 product. A's are per row and B's per 128 columns.
struct BlockScales {
  TILESMITH_INLINE BlockScales(const Output& output, const Schedule& schedule, const Work& work,
                               const Warp& warp, int repeat, u32 slab) {
    const auto read = [&](const float* scales, int line) {
      return scales[i64{line} * schedule.scales_per_row + min(slab, schedule.scales_per_row - 1)];
    };
    const int p = work.p + warp.Row(repeat);
    // A warp's 16 rows, or else the tile's columns, lie inside one block of B.
    b = read(output.b_scale,
             (kShape.swap ? min(p, output.p_size - 1) : min(work.q, output.q_size - 1)) / 128);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      a[i] = read(output.a_scale, kShape.swap ? min(work.q + i / 2 * 8 + warp.lane % 4 * 2 + i % 2,
                                                    output.q_size - 1)
                                              : min(p + warp.lane / 4 + 8 * i, output.p_size - 1));
    }
  }

  TILESMITH_INLINE float Of(int group, int i) const {
    return b * a[kShape.swap ? 2 * group + i % 2 : i / 2];
  }

  static constexpr int kCount = kShape.swap ? 2 * kColumnGroups : 2;
  float a[kCount];
  float b;
};

class Consumer {
 public:
  TILESMITH_INLINE Consumer(const Maps& maps, const Output& output, const Schedule& schedule,
                            const Warp& warp)
      : maps_(maps), output_(output), schedule_(schedule), warp_(warp) {}

  TILESMITH_INLINE void RunOneTile() {
    const ClusterSum cluster_sum(schedule_.splits, place_);
    if (threadIdx.x == 0) cluster_sum.Expect();
    const Work work = NextWork();
    Sums sums;
    Multiply(sums, work);
    if constexpr (kSyncsAfterProducts) {
      ClusterArrive();
      ClusterWait();
    }
    if (warp_.HasRows()) cluster_sum.Send(sums, warp_);
    cluster_sum.Store(output_, work, warp_);
  }

  TILESMITH_INLINE void RunTiles() {
    if (kShape.ping_pong && warp_.index >= 4) PassTurn();
#pragma unroll 1
    while (true) {
      if constexpr (kShape.ping_pong) AwaitTurn();
      const Work work = NextWork();
      if (work.steps == 0) break;
      Sums sums;
      Multiply(sums, work);
      if constexpr (kShape.deferred) StoreRounds();
      if (!warp_.HasRows()) continue;
      if (kShape.sharing == kStreamK && work.pieces > 1 &&
          !JoinPieces(sums, schedule_, work, place_, warp_)) {
        continue;
      }
      Store(sums, work);
    }
    // The other consumer must come to the same end.
    if constexpr (kShape.ping_pong) PassTurn();
    if constexpr (kSyncsAfterProducts) ClusterArrive();
    if constexpr (kShape.deferred) StoreRounds();
    if constexpr (kShape.store == kBoxes) AwaitStoreSources<0>();
    if constexpr (kSyncsAfterProducts) ClusterWait();
  }

 private:
  TILESMITH_INLINE void PassTurn() const {
    const u32 other = 1 - warp_.index / 4;
    if (threadIdx.x % 128 == 0) TheControl().positions[other] = 2 * cursor_.stage + cursor_.parity;
    NamedArrive(1 + other, 256);
  }

  TILESMITH_INLINE void AwaitTurn() {
    NamedSync(1 + warp_.index / 4, 256);
    const u32 position = Uniform(TheControl().positions[warp_.index / 4]);
    cursor_ = {position / 2, position % 2};
  }

  TILESMITH_INLINE Work NextWork() const {
    Await(cursor_.Full(), cursor_.parity);
    Work work = TheControl().work[cursor_.stage];
    work.steps = Uniform(work.steps);
    return work;
  }

  // Every block that loads into this stage must hear of it.
  TILESMITH_INLINE void Release(const Cursor& stage) const {
    if (warp_.lane >= kShape.Multicast()) return;
    if constexpr (kShape.Multicast() == 1) {
      Arrive(stage.Empty());
    } else {
      ArriveInBlock(stage.Empty(), place_.FirstPeer() + warp_.lane);
    }
  }

  TILESMITH_INLINE void Multiply(Sums& sums, const Work& work) {
    if constexpr (kShape.promote) return MultiplyAndPromote(sums, work);
    Cursor previous;
    int step = 0;
#pragma unroll 1
    do {
      Await(cursor_.Full(), cursor_.parity);
      BeginProducts();
#pragma unroll
      for (int slab = 0; slab < kShape.slabs; ++slab) {
#pragma unroll
        for (int repeat = 0; repeat < kRepeats; ++repeat) {
          MultiplySlab(sums.fragments[repeat], cursor_.Data(), slab, repeat, warp_,
                       step > 0 || slab > 0);
        }
      }
      CommitProducts();
      AwaitProducts<1>();
      if (step > 0) Release(previous);
      previous = cursor_;
      cursor_.Advance(schedule_.stages);
      if (kShape.deferred && staged_.HasRounds()) staged_.StoreRound(maps_.output, output_, warp_);
    } while (++step < work.steps);
    if constexpr (kShape.ping_pong) PassTurn();
    AwaitProducts<0>();
    PinAll(&sums.At(0, 0), kRepeats * kColumnGroups);
    Release(previous);
  }

  TILESMITH_INLINE void MultiplyAndPromote(Sums& sums, const Work& work) {
    sums = {};
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      Await(cursor_.Full(), cursor_.parity);
#pragma unroll
      for (int slab = 0; slab < kShape.slabs; ++slab) {
#pragma unroll
        for (int repeat = 0; repeat < kRepeats; ++repeat) {
          Quad slab_sums[kColumnGroups];
          const auto multiply = [&] {
            BeginProducts();
            MultiplySlab(slab_sums, cursor_.Data(), slab, repeat, warp_, false);
            CommitProducts();
            AwaitProducts<0>();
            PinAll(slab_sums, kColumnGroups);
            if (slab == kShape.slabs - 1 && repeat == kRepeats - 1) Release(cursor_);
          };
          if constexpr (kShape.block_scales) {
            const BlockScales scales(output_, schedule_, work, warp_, repeat,
                                     (work.first_step + step) * kShape.slabs + slab);
            multiply();
#pragma unroll
            for (int i = 0; i < 4 * kColumnGroups; ++i) {
              sums.At(repeat, i / 4).sums[i % 4] +=
                  scales.Of(i / 4, i % 4) * slab_sums[i / 4].sums[i % 4];
            }
          } else {
            multiply();
#pragma unroll
            for (int i = 0; i < kColumnGroups; ++i) sums.At(repeat, i) += slab_sums[i];
          }
        }
      }
      cursor_.Advance(schedule_.stages);
    }
    if constexpr (kShape.ping_pong) PassTurn();
  }

  TILESMITH_INLINE void StoreRounds() {
#pragma unroll 1
    while (staged_.HasRounds()) staged_.StoreRound(maps_.output, output_, warp_);
  }

  TILESMITH_INLINE void Store(Sums& sums, const Work& work) {
    if constexpr (kShape.IsStaged()) {
      staged_.Take(sums, output_, work, warp_);
      if constexpr (!kShape.deferred) StoreRounds();
    } else {
#pragma unroll
      for (int i = 0; i < kRepeats * kColumnGroups; ++i) {
        const int repeat = i / kColumnGroups;
        StoreDirectly(output_, work, warp_.lane, warp_.Row(repeat), i % kColumnGroups,
                      sums.At(repeat, i % kColumnGroups));
      }
    }
  }

  const Maps& maps_;
  const Output& output_;
  const Schedule& schedule_;
  const Warp warp_;
  const Place place_;
  Cursor cursor_;
  StagedTile staged_;
};

extern "C" __global__ void __launch_bounds__(kShape.Threads(), kShape.Blocks())
    Gemm(const __grid_constant__ Maps maps, const __grid_constant__ Output output,
         const __grid_constant__ Schedule schedule) {
  const Warp warp = {Uniform(threadIdx.x / 32), threadIdx.x % 32};
  constexpr int kProducerWarp = 4 * kShape.consumers;
  if (warp.index == kProducerWarp && ElectOne()) {
#pragma unroll
    for (const TensorMap& map : maps.inputs) PrefetchMap(map);
    if constexpr (kShape.store == kBoxes) PrefetchMap(maps.output);
  }
  if (warp.index == 0) {
    const bool is_full = warp.lane < kMostStages;
    InitBarrier(SharedAddress(shared) + 8 * warp.lane,
                is_full ? 1 : 4 * kShape.Team() * kShape.Multicast());
    if (kShape.sharing == kInCluster && warp.lane == 0) {
      InitBarrier(SharedAddress(&TheControl().inbox_full), 1);
    }
    PublishBarriers();
  }
  __syncthreads();
  if constexpr (kClustered) {
    ClusterArrive();
    ClusterWait();
  }

  if (warp.index >= kProducerWarp) {
    if constexpr (kShape.TradesRegisters()) ShrinkRegisters<kShape.ProducerRegisters()>();
    if (warp.index == kProducerWarp && ElectOne()) {
      Produce(maps, schedule, kShape.swap ? output.q_size : output.p_size);
    }
    if constexpr (kSyncsAfterProducts) {
      __syncwarp();
      ClusterArrive();
      ClusterWait();
    }
  } else {
    if constexpr (kShape.TradesRegisters()) GrowRegisters<kShape.ConsumerRegisters()>();
    WaitForPredecessor();
    Consumer consumer(maps, output, schedule, warp);
    if constexpr (kShape.sharing == kInCluster) {
      consumer.RunOneTile();
    } else {
      consumer.RunTiles();
    }
  }
}
