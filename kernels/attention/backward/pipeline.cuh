// The arguments of a pass, and what its warps share.
#pragma once

#include "kernels/attention/backward/workspace.cuh"
#include "kernels/device/hopper.cuh"

constexpr bool kKeepsKeys = kShape.KeepsKeys();
constexpr int kRows = kShape.Rows();
constexpr int kColumns = kShape.columns;
constexpr int kXChunks = ChunksOf(kShape.x_size);
constexpr int kYChunks = ChunksOf(kShape.y_size);

struct Maps {
  // X and Y.
  TensorMap kept[2];
  TensorMap streamed[2];
};

// Blocks of rows are taken by ticket: round by round, band by band, in the order of their rows, and
// line by line. A fused block waits only for those before it in its line, which are thus running or
// done.
struct Schedule {
  Tiles blocks;
  // Each split of a line counts as one.
  u32 lines;
  // The lines that are worked on together. With few, a line's blocks follow each other closely and
  // share the cache. With too few, they wait for each other.
  u32 band;
  // Each round but the last takes the first half of every line's remaining blocks, and doubles the
  // band. Under a causal mask that leaves the short blocks to even out the end.
  u32 rounds;
  // Fused: blocks add to dQ in order. Otherwise only the first and the last keep their places.
  u32 ordered;
};

// A block of rows.
struct Work {
  Tile tile;
  // Its number among all lines' blocks.
  u32 number;
  // Negative when there is no more work.
  int steps;
};

struct Step {
  // Negative when there are no more.
  int column;
  // Of the queries.
  int head;
  // The block mask's entry, or kAbsentBlock if no pair of the step is masked by anything.
  int mask;
  // The number of the tile of queries.
  u32 tile;
  // Fused: how many blocks add to its dQ before this one, and whether none does after it.
  u32 turn;
  u32 is_last;
};

// Barriers keep every reader within this many entries of the producer.
constexpr int kWorks = 4;
constexpr int kSteps = 16;

struct Control {
  // These are signalled once,
  u64 kept_full[2];
  u64 stage_full[kMostStages];
  u64 posted[kSteps];
  u64 share_empty[2];
  u64 sums_loaded[2];
  u64 exchanged;
  // and these by each consumer warp, or each of one warpgroup for the last two.
  u64 kept_empty[2];
  u64 stage_empty[kMostStages];
  u64 share_full[2];
  u64 ds_written;
  u64 handed_full;
  u64 handed_empty;

  Work works[kWorks];
  Step steps[kSteps];
};
static_assert(sizeof(Control) <= kControlBytes);

extern __shared__ __align__(1024) char shared[];

TILESMITH_INLINE Control& TheControl() { return *reinterpret_cast<Control*>(shared); }

// The barrier for use `number` of a ring with `count` places, and the parity of that use.
struct Use {
  TILESMITH_INLINE Use(const u64* ring, u32 count, u32 number)
      : barrier(SharedAddress(ring) + number % count * 8), parity(number / count % 2) {}

  TILESMITH_INLINE void Await() const { tilesmith::device::Await(barrier, parity); }
  // Returns once the place's previous use is over, if it had one.
  TILESMITH_INLINE void AwaitPrevious() const { tilesmith::device::Await(barrier, parity ^ 1); }
  // For a whole warp.
  TILESMITH_INLINE void Signal() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) Arrive(barrier);
  }

  u32 barrier;
  u32 parity;
};

TILESMITH_INLINE void SetUpBarriers() {
  const Control& control = TheControl();
  const u64* const barrier = control.kept_full + threadIdx.x;
  if (barrier > &control.handed_empty) return;
  InitBarrier(SharedAddress(barrier),
              barrier < control.kept_empty ? 1 : (barrier < &control.handed_full ? 8 : 4));
  PublishBarriers();
}

// Offsets into shared memory, for the block's work or step with this number.
TILESMITH_INLINE u32 KeptAt(u32 work) {
  return kShape.KeptOffset() + work % kShape.kept * kShape.KeptBytes();
}
TILESMITH_INLINE u32 StageAt(u32 step) {
  return kShape.StageOffset() + step % kShape.stages * kShape.StageBytes();
}
TILESMITH_INLINE u32 StatisticsAt(u32 step) {
  return kShape.StatisticsOffset() + step % kShape.stages * kShape.StatisticsBytes();
}
TILESMITH_INLINE u32 ShareAt(u32 step) {
  return kShape.ShareOffset() + step % 2 * kShape.ShareBytes();
}

// Returns once the step that had this one's buffer for dQ before is done with it.
TILESMITH_INLINE void AwaitShareBuffer(u32 step) {
  Use(TheControl().share_empty, 2, step).AwaitPrevious();
}

// The columns that a row is paired with, block mask aside.
TILESMITH_INLINE int FirstColumn(const Sequence& sequence, int row) {
  return kKeepsKeys ? sequence.FirstQuery(kTraits, row) : sequence.FirstKey(kTraits, row);
}
TILESMITH_INLINE int ColumnEnd(const Sequence& sequence, int row) {
  return kKeepsKeys ? sequence.QueryEnd(kTraits, row) : sequence.KeyEnd(kTraits, row);
}
TILESMITH_INLINE int RowsOf(const Sequence& sequence) {
  return kKeepsKeys ? sequence.keys : sequence.queries;
}
