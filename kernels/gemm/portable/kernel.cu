// The portable GEMM: each block computes one tile over one part of k, through a ring of stages in
// shared memory. Expects GemmOutput's definitions and `kShape`.
#include "kernels/gemm/portable/cores.cuh"

static_assert(kShape.IsValid());

constexpr int kScaleBlock = 128;
// Tiles are walked in bands that are this many tiles high, for reuse in L2.
constexpr u32 kBand = 8;

struct Factors {
  Input p;
  Input q;
  i64 k;
};

struct Schedule {
  const int* group_ends;
  int groups;
  u32 tiles_p;
  u32 tiles_q;
  u32 splits;
};

// Along p or q: where a tile starts, and the part of the output that it may write.
struct Span {
  int first;
  int begin;
  int end;
};

struct Work {
  Span p;
  Span q;
  // The inputs' matrix: one of the batch, or a group's.
  int batch;
  u32 split;
  // The output's matrix.
  int part;
};

// Finds the group that has the `tile`th tile along m. False if there are fewer tiles.
TILESMITH_INLINE bool FindGroup(const Schedule& schedule, int m, int tile, Span& span, int& group) {
  constexpr int kTile = kShape.swap ? kShape.q.tile : kShape.p.tile;
  constexpr int kAlignment = kShape.GroupAlignment();
  const int lane = threadIdx.x % 32;
  for (int base = 0; base < schedule.groups; base += 32) {
    const int own = base + lane;
    // Whatever the ends are, no tile leaves the output.
    const int begin = own == 0 ? 0 : max(schedule.group_ends[min(own, schedule.groups) - 1], 0);
    const int end = min(schedule.group_ends[min(own, schedule.groups - 1)], m);
    const int first = begin / kAlignment * kAlignment;
    const int count = end > begin ? (end - first + kTile - 1) / kTile : 0;
    int through = count;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(~0U, through, distance);
      if (lane >= distance) through += before;
    }
    const int owner = __popc(__ballot_sync(~0U, through <= tile));
    if (owner < 32) {
      const int start = first + u32(tile - through + count) * kTile;
      span = {__shfl_sync(~0U, start, owner), __shfl_sync(~0U, begin, owner),
              __shfl_sync(~0U, end, owner)};
      group = base + owner;
      return true;
    }
    tile -= __shfl_sync(~0U, through, 31);
  }
  return false;
}

// False if this block has nothing to do.
TILESMITH_INLINE bool FindWork(const Output& output, const Schedule& schedule, Work& work) {
  const u32 tiles = schedule.tiles_p * schedule.tiles_q;
  const u32 tile = blockIdx.x % tiles;
  const u32 band_tiles = min(kBand, schedule.tiles_p) * schedule.tiles_q;
  const u32 top = tile / band_tiles * kBand;
  const u32 height = min(kBand, schedule.tiles_p - top);
  const int tile_p = top + tile % band_tiles % height;
  const int tile_q = tile % band_tiles / height;
  work.part = blockIdx.x / tiles;
  work.batch = work.part / schedule.splits;
  work.split = work.part % schedule.splits;
  work.p = {tile_p * kShape.p.tile, 0, output.p_size};
  work.q = {tile_q * kShape.q.tile, 0, output.q_size};
  if constexpr (!kShape.grouped) return true;
  return FindGroup(schedule, kShape.swap ? output.q_size : output.p_size,
                   kShape.swap ? tile_q : tile_p, kShape.swap ? work.q : work.p, work.batch);
}

// A has a scale for each row. All of a warp's columns of B, which start at `first`, share one.
TILESMITH_INLINE float BlockScale(const Input& input, bool is_a, int first, int offset, int end,
                                  int steps, int step) {
  const int row = is_a ? min(first + offset, end - 1) : min(first, end - 1) / kScaleBlock;
  return input.block_scales[i64{row} * steps + step];
}

TILESMITH_INLINE Scales LoadScales(const Factors& factors, const Work& work, const Warp& warp,
                                   int steps, int step) {
  Scales scales;
#pragma unroll
  for (int i = 0; i < 2 * kStrips; ++i) {
    scales.p[i / 2][i % 2] = BlockScale(factors.p, !kShape.swap, work.p.first + warp.p,
                                        8 * i + warp.lane / 4, work.p.end, steps, step);
  }
#pragma unroll
  for (int j = 0; j < kWarpQ / 4; ++j) {
    scales.q[j / 2][j % 2] =
        BlockScale(factors.q, kShape.swap, work.q.first + warp.q,
                   j / 2 * 8 + warp.lane % 4 * 2 + j % 2, work.q.end, steps, step);
  }
  return scales;
}

// Adds this block's part of one product to the sums, and leaves shared memory free.
template <typename Cores>
TILESMITH_INLINE void Accumulate(Cores& cores, const Factors& factors, u32 splits, const Work& work,
                                 const Warp& warp) {
  constexpr int kStepK = kShape.StepK();
  constexpr int kSlices = kShape.Slices();
  constexpr int kStages = kShape.stages;
  constexpr u32 kStageBytes = kShape.StageBytes();
  const int k = factors.k;
  const int steps = (k + kStepK - 1) / kStepK;
  const int share = (steps + splits - 1) / splits;
  const int first_step = min(int(work.split) * share, steps);
  const int end_step = min(first_step + share, steps);
  const int k_end = min(end_step * kStepK, k);
  Loader<true> p(factors.p, work.batch, work.p.first, work.p.end, first_step * kStepK, k_end);
  Loader<false> q(factors.q, work.batch, work.q.first, work.q.end, first_step * kStepK, k_end);

  // Copies run ahead of the products, also past the last step, where they read nothing.
  const u32 ring = __cvta_generic_to_shared(shared);
  u32 writing = 0;
#pragma unroll 1
  for (; writing < (kStages - 1) * kStageBytes; writing += kStageBytes) {
    p.CopyNext(ring + writing);
    q.CopyNext(ring + writing);
    CommitCopies();
  }
  AwaitCopies<kStages - 2>();
  __syncthreads();
  u32 reading = 0;
  typename Cores::Slice slice = cores.Load(reading, 0);
#pragma unroll 1
  for (int step = first_step; step < end_step; ++step) {
    Scales scales;
    if constexpr (kShape.block_scales) scales = LoadScales(factors, work, warp, steps, step);
#pragma unroll
    for (int index = 0; index < kSlices; ++index) {
      if (index == kSlices - 1) {
        // The last slice is in registers, so after this barrier the stage may be overwritten.
        AwaitCopies<kStages - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == (kStages - 1) * kStageBytes ? 0 : reading + kStageBytes;
      }
      const typename Cores::Slice next = cores.Load(reading, (index + 1) % kSlices);
      if (index == 0) p.CopyNext(ring + writing);
      if (index == Least(1, kSlices - 2)) {
        q.CopyNext(ring + writing);
        CommitCopies();
      }
      cores.Multiply(slice);
      slice = next;
    }
    if constexpr (kShape.promote) cores.Promote(scales);
  }
  AwaitCopies<0>();
  __syncthreads();
}

// Finishes a strip that starts at (p, q). Adjacent lanes take what is adjacent in the output.
TILESMITH_INLINE void StoreStrip(const Output& output, const Work& work, u32 lane, int p, int q,
                                 const Sum* buffer) {
  constexpr Epilogue epilogue = kEpilogue;
  constexpr u32 kPairs = kWarpQ / 2;
#pragma unroll 2
  for (u32 round = 0; round < kWarpQ / 8; ++round) {
    const u32 index = 32 * round + lane;
    const int row = epilogue.q_contiguous ? index / kPairs : index % 8;
    const int column = 2 * (epilogue.q_contiguous ? index % kPairs : index / 8);
    const Sum* const sums = buffer + row * kStripStride + column;
    const Quad quad = {sums[0], sums[1], sums[8 * kStripStride], sums[8 * kStripStride + 1]};
    if constexpr (kShape.GroupAlignment() == 1) {
      StoreFragment<kShape.paired != 0>(output, work.part, p + row, q + column, work.p.end,
                                        work.q.end, quad);
    } else {
      // The tile may start in the group before.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at_p = p + row + i / 2 * 8;
        const int at_q = q + column + i % 2;
        if (at_p >= work.p.begin && at_p < work.p.end && at_q >= work.q.begin &&
            at_q < work.q.end) {
          StoreSum(epilogue, output, work.part, at_p, at_q, quad.sums[i]);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kShape.Threads(), kShape.Blocks())
    Gemm(Output output, Factors first, Factors second, Schedule schedule) {
  const Warp warp;
  auto cores = [&] {
    if constexpr (kShape.exact) {
      return Fp32Cores(warp);
    } else {
      return TensorCores(warp);
    }
  }();
  Work work;
  WaitForPredecessor();
  if (!FindWork(output, schedule, work)) return;
#pragma unroll 1
  for (int product = 0; product < kShape.products; ++product) {
    const Factors factors = product == 0 ? first : second;
    Accumulate(cores, factors, schedule.splits, work, warp);
  }
  AdmitSuccessor();

  Sum* const buffer = reinterpret_cast<Sum*>(shared) + threadIdx.x / 32 * kStripRows * kStripStride;
  // The loop stays rolled, so that the epilogue is compiled once.
#pragma unroll 1
  for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      if (i == strip) cores.Put(i, buffer);
    }
    __syncwarp();
    StoreStrip(output, work, warp.lane, work.p.first + warp.p + strip * kStripRows,
               work.q.first + warp.q, buffer);
    __syncwarp();
  }
}
