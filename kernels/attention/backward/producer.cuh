// The warps beside the consumers: one takes work and loads it, and three serve a fused pass.
#pragma once

#include "kernels/attention/backward/pipeline.cuh"

class Producer {
 public:
  TILESMITH_INLINE Producer(const Maps& maps, const Arguments& arguments,
                            const Workspace& workspace, const Schedule& schedule)
      : maps_(maps), arguments_(arguments), workspace_(workspace), schedule_(schedule) {}

  TILESMITH_INLINE void Run() {
#pragma unroll 1
    while (Take()) {
      if (work_.tile.token < RowsOf(work_.tile.sequence)) LoadWork();
    }
    work_.steps = -1;
    PostWork();
    for (u32 i = 0; kShape.pass == kFused && i < 2; ++i, ++steps_) {
      if (!ElectOne()) continue;
      TheControl().steps[steps_ % kSteps].column = -1;
      Arrive(Use(TheControl().posted, kSteps, steps_).barrier);
    }
  }

 private:
  TILESMITH_INLINE u32 Splits() const { return kKeepsKeys ? workspace_.splits : 1; }
  TILESMITH_INLINE u32 Group() const { return kKeepsKeys ? arguments_.group : 1; }

  TILESMITH_INLINE bool Take() {
    u32 ticket = 0;
    if (threadIdx.x % 32 == 0) ticket = atomicAdd(workspace_.tickets + (kKeepsKeys ? 0 : 1), 1);
    ticket = Uniform(ticket);
    const u32 blocks = schedule_.blocks.per_line;
    const u32 lines = schedule_.lines;
    if (ticket >= lines * blocks) return false;
    u32 band = schedule_.band;
    u32 count = blocks;
    u32 block = 0;
#pragma unroll 1
    for (u32 round = 1; round < schedule_.rounds; ++round, band *= 2) {
      count = (count + 1) / 2;
      if (ticket < lines * count) break;
      ticket -= lines * count;
      block += count;
      count = blocks - block;
    }
    // The short band comes first: the last one has to even out the end.
    u32 line = lines % band;
    if (ticket < line * count) {
      band = line;
      line = 0;
    }
    ticket -= line * count;
    line += ticket / band / count * band + ticket % band;
    block += ticket / band % count;
    // The first keys and the last queries take longest.
    if constexpr (!kKeepsKeys) block = blocks - 1 - block;
    split_ = line % Splits();
    work_.number = line * blocks + block;
    work_.tile = schedule_.blocks.At(
        arguments_, kKeepsKeys ? arguments_.key_offsets : arguments_.query_offsets,
        kKeepsKeys ? arguments_.heads_kv : arguments_.heads_q, line / Splits(), block);
    return true;
  }

  // The pairs of a tile of columns and a head of the group are numbered, and dealt to the splits.
  // This is how many of them the work's split has before a tile.
  TILESMITH_INLINE int PairsBefore(u32 tile) const {
    return (tile * Group() + Splits() - 1 - split_) / Splits();
  }

  TILESMITH_INLINE Step StepOf(u32 pair) const {
    const Tile& tile = work_.tile;
    const u32 number = pair * Splits() + split_;
    Step step = {int(number / Group() * kColumns), int(tile.head * Group() + number % Group()),
                 kFullBlock};
    if constexpr (kTraits.block_mask) {
      step.mask =
          BlockRow(arguments_, tile.sequence, step.head,
                   kKeepsKeys ? step.column
                              : tile.token)[(kKeepsKeys ? tile.token : step.column) / kBlockSide];
    }
    return step;
  }

  // A bit for each of the 32 pairs from `last` down that is a step.
  TILESMITH_INLINE u32 Present(int first, int last) const {
    const int pair = last - int(threadIdx.x % 32);
    return __ballot_sync(~0U, pair >= first && StepOf(pair).mask != kAbsentBlock);
  }

  // Steps go from the last columns down, so that the blocks of a line keep one pace.
  TILESMITH_INLINE void LoadWork() {
    const Span span(kTraits, work_.tile.sequence, kKeepsKeys, work_.tile.token, kRows, kColumns);
    const int first = PairsBefore(span.first);
    const int end = PairsBefore(span.end);
    work_.steps = kTraits.block_mask ? 0 : end - first;
#pragma unroll 1
    for (int last = end - 1; kTraits.block_mask && last >= first; last -= 32) {
      work_.steps += __popc(Present(first, last));
    }
    if (work_.steps > 0 && works_ >= kShape.kept && ElectOne()) {
      ForKept([](u32, const TensorMap& map, auto... place) { PrefetchBox(map, place...); });
    }
    int pair = end;
    u32 present = 0;
    // A stage comes free before the kept rows do, so the first step is loaded ahead of them.
#pragma unroll 1
    for (int i = 0; i < Most(work_.steps, 1); ++i) {
      if (work_.steps > 0) {
        if constexpr (kTraits.block_mask) {
          while (present == 0 && (present = Present(first, pair - 1)) == 0) pair -= 32;
          pair -= __ffs(present);
          present = u64{present} >> __ffs(present);
        } else {
          --pair;
        }
        LoadStep(StepOf(pair));
      }
      if (i == 0) PostWork();
    }
  }

  // Visits the boxes of X and Y, with their offsets.
  static TILESMITH_INLINE void ForBoxes(const TensorMap* maps, int rows, int token, int head,
                                        int batch, auto visit) {
#pragma unroll
    for (int chunk = 0; chunk < kXChunks + kYChunks; ++chunk) {
      const bool of_y = chunk >= kXChunks;
      visit(chunk * rows * 128, maps[of_y], 64 * (of_y ? chunk - kXChunks : chunk), token, head,
            batch);
    }
  }

  TILESMITH_INLINE void ForKept(auto visit) const {
    const Sequence& sequence = work_.tile.sequence;
    ForBoxes(maps_.kept, kRows,
             (kKeepsKeys ? sequence.key_start : sequence.query_start) + work_.tile.token,
             work_.tile.head, sequence.batch, visit);
  }

  TILESMITH_INLINE void PostWork() {
    Control& control = TheControl();
    Use(control.kept_empty, kShape.kept, works_).AwaitPrevious();
    if (ElectOne()) {
      const u32 barrier = Use(control.kept_full, kShape.kept, works_).barrier;
      control.works[works_ % kWorks] = work_;
      ArriveExpecting(barrier, work_.steps > 0 ? kShape.KeptBytes() : 0);
      if (work_.steps > 0) {
        ForKept([&](u32 offset, const TensorMap& map, auto... place) {
          LoadBox(SharedAddress(shared) + KeptAt(works_) + offset, barrier, map, place...);
        });
      }
    }
    ++works_;
  }

  // The consumers read the bias themselves, since its rows may start anywhere.
  TILESMITH_INLINE void PrefetchBias(const Step& step) const {
    constexpr int kLines = (kKeepsKeys ? kRows : kColumns) / 64 + 1;
    const Sequence& sequence = work_.tile.sequence;
    const int query = kKeepsKeys ? step.column : work_.tile.token;
    const int key = kKeepsKeys ? work_.tile.token : step.column;
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < (kKeepsKeys ? kColumns : kRows) * kLines; i += 32) {
      const int token = sequence.query_start + Least(query + i / kLines, sequence.queries - 1);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(
          arguments_.bias.Row(sequence.batch, step.head, token) + sequence.key_start +
          Least(key + i % kLines * 64, sequence.keys - 1)));
    }
  }

  TILESMITH_INLINE void LoadStep(Step step) {
    Control& control = TheControl();
    const Sequence& sequence = work_.tile.sequence;
    const int row = work_.tile.token;
    if (step.mask == kFullBlock && row + kRows <= RowsOf(sequence) &&
        FirstColumn(sequence, row + kRows - 1) <= step.column &&
        ColumnEnd(sequence, row) >= step.column + kColumns) {
      step.mask = kAbsentBlock;
    }
    step.tile = workspace_.queries.First(arguments_, work_.tile) +
                step.head * workspace_.queries.per_line + u32(step.column) / kColumns;
    if constexpr (kShape.pass == kFused) {
      static_assert(kRows == kBlockSide || kShape.pass != kFused);
      step.turn = Contributors(arguments_, sequence, step.head, step.column, kColumns, row);
      step.is_last = step.turn + 1 == Contributors(arguments_, sequence, step.head, step.column,
                                                   kColumns, sequence.keys);
    }
    if constexpr (kTraits.bias) PrefetchBias(step);
    Use(control.stage_empty, kShape.stages, steps_).AwaitPrevious();
    if (ElectOne()) {
      const u32 base = SharedAddress(shared);
      const u32 barrier = Use(control.stage_full, kShape.stages, steps_).barrier;
      control.steps[steps_ % kSteps] = step;
      ArriveExpecting(barrier, kShape.StageBytes() + kShape.StatisticsBytes());
      ForBoxes(maps_.streamed, kColumns,
               (kKeepsKeys ? sequence.query_start : sequence.key_start) + step.column,
               kKeepsKeys ? step.head : u32(step.head) / arguments_.group, sequence.batch,
               [&](u32 offset, const TensorMap& map, auto... place) {
                 LoadBox(base + StageAt(steps_) + offset, barrier, map, place...);
               });
      if constexpr (kKeepsKeys) {
        LoadBytes(base + StatisticsAt(steps_), barrier,
                  workspace_.statistics + u64{step.tile} * 2 * kColumns, kShape.StatisticsBytes());
      }
      if constexpr (kShape.pass == kFused) Arrive(Use(control.posted, kSteps, steps_).barrier);
    }
    ++steps_;
  }

  const Maps& maps_;
  const Arguments& arguments_;
  const Workspace& workspace_;
  const Schedule& schedule_;
  Work work_;
  u32 split_;
  // How many it has posted.
  u32 works_ = 0;
  u32 steps_ = 0;
};

// Adds every other step's share of dQ to memory. Waiting for a turn, and for a sum to land, takes
// about as long as a step, which is why two threads take turns at this. The first share of a tile
// is stored. For the last, the sum is fetched instead, and the consumers finish it.
TILESMITH_INLINE void AddShares(const Workspace& workspace, const Schedule& schedule, u32 number) {
  const Control& control = TheControl();
#pragma unroll 1
  for (;; number += 2) {
    Use(control.posted, kSteps, number).Await();
    const Step step = control.steps[number % kSteps];
    if (step.column < 0) return;
    u32* const turns = workspace.turns + step.tile;
    const u32 awaited = schedule.ordered || step.is_last ? step.turn : Least(step.turn, 1U);
    for (u32 done = 0; done < awaited;) {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(done) : "l"(turns) : "memory");
    }
    asm volatile("fence.proxy.async.global;" ::: "memory");
    const u32 buffer = SharedAddress(shared) + ShareAt(number);
    float4* const sums = workspace.query_sums + u64{step.tile} * (kShape.ShareBytes() / 16);
    if (step.is_last && step.turn > 0) {
      const u32 barrier = Use(control.sums_loaded, 2, number).barrier;
      AwaitShareBuffer(number);
      ArriveExpecting(barrier, kShape.ShareBytes());
      LoadBytes(buffer, barrier, sums, kShape.ShareBytes());
    }
    Use(control.share_full, 2, number).Await();
    FenceForCopies();
    if (!step.is_last) {
      if (step.turn == 0) {
        StoreBytes(buffer, sums, kShape.ShareBytes());
      } else {
        AddFloats(buffer, sums, kShape.ShareBytes());
      }
      CommitStores();
      AwaitStoreSources<0>();
    }
    Arrive(Use(control.share_empty, 2, number).barrier);
    if (step.is_last) continue;
    asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async.global;" ::: "memory");
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(turns) : "memory");
  }
}

// The tensor cores may read dS only after a fence, which would hold a consumer up for a tenth of a
// step. So this thread, like the adders, makes it between two barriers.
TILESMITH_INLINE void RelayDs() {
  const Control& control = TheControl();
#pragma unroll 1
  for (u32 number = 0;; ++number) {
    Use(control.posted, kSteps, number).Await();
    if (control.steps[number % kSteps].column < 0) return;
    Use(&control.ds_written, 1, number).Await();
    FenceForCopies();
    Arrive(SharedAddress(&control.exchanged));
  }
}
