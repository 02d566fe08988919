// A warp's part of a tile's sums, and the ways from there to the output.
#pragma once

#include "kernels/gemm/hopper/pipeline.cuh"

constexpr int kRepeats = kShape.Repeats();
constexpr int kColumnGroups = kShape.tile_q / 8;

// Fragment (repeat, group) holds 16 rows from Warp::Row(repeat), and 8 columns from 8 * group.
struct Sums {
  TILESMITH_INLINE Quad& At(int repeat, int group) { return fragments[repeat][group]; }

  Quad fragments[kRepeats][kColumnGroups];
};

struct Warp {
  // Among the warps that work on one tile.
  TILESMITH_INLINE u32 InTeam() const { return index % (4 * kShape.Team()); }
  TILESMITH_INLINE int Row(int repeat) const {
    return (InTeam() / 4 * kRepeats + repeat) * 64 + index % 4 * 16;
  }
  TILESMITH_INLINE bool HasRows() const { return kShape.tile_p >= 64 || Row(0) < kShape.tile_p; }

  u32 index;
  u32 lane;
};

// Where a tile's valid rows and columns end.
struct Ends {
  TILESMITH_INLINE Ends(const Output& output, const Work& work)
      : p((kShape.grouped && !kShape.swap) || kShape.ByClasses() ? work.m_end : output.p_size),
        q(kShape.grouped && kShape.swap ? work.m_end : output.q_size) {
    if (kShape.tile_p < 64) p = min(p, work.p + kShape.tile_p);
  }

  int p;
  int q;
};

TILESMITH_INLINE void StoreDirectly(Sums& sums, const Output& output, const Work& work,
                                    const Warp& warp) {
  const Ends ends(output, work);
#pragma unroll
  for (int i = 0; i < kRepeats * kColumnGroups; ++i) {
    StoreFragment<kShape.store == kPairs>(
        output, work.batch, work.p + warp.Row(i / kColumnGroups) + warp.lane / 4,
        work.q + i % kColumnGroups * 8 + warp.lane % 4 * 2, ends.p, ends.q,
        sums.At(i / kColumnGroups, i % kColumnGroups));
  }
}

// Each block of a cluster lays its sums out in shared memory. It then adds up its share of the tile
// over all blocks, in the order of the splits, and stores that.
TILESMITH_INLINE void SumInCluster(Sums& sums, const Output& output, const Work& work, u32 splits,
                                   const Place& place, const Warp& warp) {
  constexpr int kPitch = kShape.SumsPitch();
  Sum* const laid = reinterpret_cast<Sum*>(shared + kControlBytes);
#pragma unroll
  for (int i = 0; i < 2 * kRepeats * kColumnGroups; ++i) {
    if (!warp.HasRows()) continue;
    const int p = warp.Row(i / 2 / kColumnGroups) + warp.lane / 4 + i % 2 * 8;
    const int q = i / 2 % kColumnGroups * 8 + warp.lane % 4 * 2;
    const Sum* const two = sums.At(i / 2 / kColumnGroups, i / 2 % kColumnGroups).sums + i % 2 * 2;
    if constexpr (kShape.q_contiguous) {
      *reinterpret_cast<uint2*>(laid + p * kPitch + q) = {BitCast<u32>(two[0]),
                                                          BitCast<u32>(two[1])};
    } else {
      laid[q * kPitch + p] = two[0];
      laid[(q + 1) * kPitch + p] = two[1];
    }
  }
  constexpr u32 kThreads = 128 * kShape.consumers;
  constexpr u32 kLineQuads = (kShape.q_contiguous ? kShape.tile_q : kShape.tile_p) / 4;
  constexpr u32 kQuads = kShape.tile_p * kShape.tile_q / 4;
  // Eight loads are in flight: of several quads if a thread has several, or else of several splits.
  constexpr int kAtOnce = kQuads > 8 * kThreads ? 4 : (kQuads > 4 * kThreads ? 2 : 1);
  const u32 each = (kQuads + 8 * splits - 1) / (8 * splits) * 8;
  const u32 end = min(place.split * each + each, kQuads);
  ShareWithCluster();
#pragma unroll 1
  for (u32 first = place.split * each + threadIdx.x; first < end; first += kAtOnce * kThreads) {
    Quad totals[kAtOnce] = {};
#pragma unroll 1
    for (u32 split = 0; split < splits; split += 8 / kAtOnce) {
      uint4 parts[8] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u32 quad = first + i % kAtOnce * kThreads;
        if (split + i / kAtOnce >= splits || quad >= end) continue;
        const Sum* const source = laid + quad / kLineQuads * kPitch + quad % kLineQuads * 4;
        const u32 owner = split + i / kAtOnce;
        parts[i] = owner == place.split ? *reinterpret_cast<const uint4*>(source)
                                        : LoadFromBlock(SharedAddress(source),
                                                        owner * kShape.Multicast() + place.peer);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) totals[i % kAtOnce] += BitCast<Quad>(parts[i]);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const u32 quad = first + i * kThreads;
      if (quad >= end) continue;
      StoreRun(output, work.batch, (kShape.q_contiguous ? work.p : work.q) + quad / kLineQuads,
               (kShape.q_contiguous ? work.q : work.p) + quad % kLineQuads * 4, totals[i]);
    }
  }
  // No block may exit while another still reads its sums.
  __syncwarp();
  ClusterArrive();
  ClusterWait();
}

// Leaves this warp's piece of a stream-K tile in scratch. The last warp to do so gets the sum of
// all pieces, in their order, and true.
TILESMITH_INLINE bool JoinPieces(Sums& sums, const Schedule& schedule, const Work& work,
                                 const Place& place, const Warp& warp) {
  constexpr int kWarps = kShape.Multicast() * 4 * kShape.Team();
  constexpr int kFragments = kRepeats * kColumnGroups;
  const u32 within = place.peer * 4 * kShape.Team() + warp.InTeam();
  // Clusters and shared tiles rise together, so their sum numbers the pieces.
  const auto piece = [&](u32 cluster) {
    return reinterpret_cast<uint4*>(schedule.pieces) +
           ((cluster + work.shared_tile) * kWarps + within) * (kFragments * 32) + warp.lane;
  };
  Quad* const fragments = &sums.At(0, 0);
  uint4* const mine = piece(UnitIndex());
#pragma unroll
  for (int i = 0; i < kFragments; ++i) __stcg(mine + 32 * i, BitCast<uint4>(fragments[i]));
  __syncwarp();
  u32 earlier = 0;
  if (warp.lane == 0) {
    // The last arrival wraps the counter back to zero.
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(schedule.counters + work.shared_tile * kWarps + within), "r"(work.pieces - 1)
                 : "memory");
  }
  if (Uniform(earlier) != work.pieces - 1) return false;
  __syncwarp();
  // Two pieces give the same sum in either order, so this warp's own need not be read back.
  const bool keeps_own = work.pieces == 2;
  if (!keeps_own) sums = {};
#pragma unroll 1
  for (u32 cluster = work.first_cluster; cluster < work.first_cluster + work.pieces; ++cluster) {
    if (keeps_own && cluster == UnitIndex()) continue;
    const uint4* const other = piece(cluster);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) fragments[i] += BitCast<Quad>(__ldcg(other + 32 * i));
  }
  return true;
}

// Holds a finished tile as 16-bit pairs, and stores it through shared memory a round at a time.
// Each warp has its own buffers, so warps never wait for each other.
class StagedTile {
  static constexpr int kBox = Shape::ChunkOf(kShape.tile_q);
  static constexpr int kRoundsAcross = kShape.RoundsAcross();
  static constexpr u32 kRounds = kRepeats * kRoundsAcross;

 public:
  TILESMITH_INLINE bool HasRounds() const { return round_ < kRounds; }

  // With one tile: the consumer's buffers start at this offset.
  TILESMITH_INLINE void MoveTo(u32 start) { start_ = start; }

  // Unless the shape defers it, this also stores the tile. The rounds are a recursion because the
  // compiler declines to unroll a loop of this size, and then keeps the sums in local memory.
  template <int kRound = 0>
  TILESMITH_INLINE void Take(Sums& sums, const Maps& maps, const Output& output, const Work& work,
                             const Warp& warp) {
    constexpr Epilogue epilogue = kEpilogue;
    constexpr int kRepeat = kRound / kRoundsAcross;
    constexpr int kFirst = kRound % kRoundsAcross * kRoundColumns / 4;
    constexpr int kEnd = Least(kFirst + kRoundColumns / 4, 2 * kColumnGroups);
    const auto finish = [&](int p, int q, Sum sum) {
      return Finish(epilogue, output, work.batch, p, kShape.shift_q ? max(q, 0) : q, sum);
    };
    work_ = work;
    round_ = kShape.deferred ? 0 : kRound;
#pragma unroll
    for (int pair = kFirst; pair < kEnd; ++pair) {
      const Sum* const two = sums.At(kRepeat, pair / 2).sums + pair % 2 * 2;
      // A class's rows past its end may lie past the output's.
      const int p = Least(work.p + warp.Row(kRepeat) + int(warp.lane / 4) + pair % 2 * 8,
                          kShape.ByClasses() ? work.m_end - 1 : 0x7FFFFFFF);
      const int q = work.q + pair / 2 * 8 + warp.lane % 4 * 2;
      pairs_[kRepeat][pair] =
          PackPair(epilogue.type, finish(p, q, two[0]), finish(p, q + 1, two[1]));
    }
    if constexpr (!kShape.deferred) StoreRound<kRound, kRound + 1>(maps, output, warp);
    if constexpr (kRound + 1 < kRounds) Take<kRound + 1>(sums, maps, output, work, warp);
  }

  // Stores the next round, which lies in the given range.
  template <int kFirst = 0, int kEnd = kRounds>
  TILESMITH_INLINE void StoreRound(const Maps& maps, const Output& output, const Warp& warp) {
    const u32 offset = start_ + kRoundBytes * (kShape.one_tile ? kRounds * (warp.index % 4) + round_
                                                               : 2 * warp.index + buffer_);
    const u32 buffer = SharedAddress(shared) + offset;
    // The elected lane is always the same, and the others have no stores to wait for.
    if constexpr (kShape.store == kBoxes && !kShape.one_tile) AwaitStoreSources<1>();
    __syncwarp();
#pragma unroll
    for (int round = kFirst; round < kEnd; ++round) {
#pragma unroll
      for (int column = 0; column < kRoundColumns; column += 16) {
        const int q = round % kRoundsAcross * kRoundColumns + column;
        if (q >= kShape.tile_q) continue;
        const u32 lane = warp.lane;
        const u32 place =
            kEpilogue.q_contiguous
                ? PlaceOf(lane % 16, column + lane / 16 * 8)
                : Swizzle((column + lane / 16 * 8 + lane % 8) * 32 + lane / 8 % 2 * 16, 32);
        StoreMatrices<!kEpilogue.q_contiguous>(round == round_, buffer + place,
                                               &pairs_[round / kRoundsAcross][q / 4]);
      }
    }
    const int p = work_.p + warp.Row(round_ / kRoundsAcross);
    const int first = round_ % kRoundsAcross * kRoundColumns;
    const Ends ends(output, work_);
    if constexpr (kShape.store == kBoxes) FenceForCopies();
    __syncwarp();
    // A box is clipped to its map, which knows neither a group's end nor a shifted row's ends.
    const bool by_boxes =
        kShape.store == kBoxes && (!kShape.grouped || p + 16 <= ends.p) &&
        (!kShape.shift_q || (work_.q + first >= 0 && work_.q + first + kRoundColumns <= ends.q));
    if (!by_boxes) CopyRows(offset, output, p, first, ends, warp.lane);
    if (kShape.store == kBoxes && ElectOne()) {
#pragma unroll
      for (int column = 0; column < kRoundColumns; column += kBox) {
        if (!by_boxes || first + column >= kShape.tile_q) break;
        // A shifted class's map starts as far below column 0 as its tiles do.
        const int q = (kShape.shift_q ? (work_.q + 7) & ~7 : work_.q) + first + column;
        StoreBox(buffer + column * 32, maps.outputs[kShape.ByClasses() ? work_.batch : 0],
                 kEpilogue.q_contiguous ? q : p, kEpilogue.q_contiguous ? p : q,
                 kShape.ByClasses() ? 0 : work_.batch);
      }
      CommitStores();
    }
    ++round_;
    buffer_ ^= 1;
  }

 private:
  // In a buffer whose rows run along q.
  static TILESMITH_INLINE u32 PlaceOf(u32 row, u32 column) {
    return Swizzle((column / kBox * 16 + row) * 2 * kBox + column % kBox * 2, 2 * kBox);
  }

  TILESMITH_INLINE void CopyRows(u32 offset, const Output& output, int p, int first,
                                 const Ends& ends, u32 lane) const {
    constexpr Epilogue epilogue = kEpilogue;
    const int q = work_.q + first + lane;
    const int q_end = min(ends.q, work_.q + kShape.tile_q);
    u16* row_start = static_cast<u16*>(output.data) + OffsetOf(epilogue, output, work_.batch, p, q);
#pragma unroll
    for (int row = 0; row < 16; row += 4) {
      u16 values[4][2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i / 2][i % 2] = *reinterpret_cast<const u16*>(
            shared + offset + PlaceOf(row + i / 2, lane + i % 2 * 32));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i, row_start += output.stride) {
        if (p + row + i < ends.p && q >= 0 && q < q_end) row_start[0] = values[i][0];
        if (p + row + i < ends.p && q + 32 < q_end) row_start[32] = values[i][1];
      }
    }
  }

  u32 pairs_[kRepeats][2 * kColumnGroups];
  Work work_;
  u32 round_ = kRounds;
  u32 buffer_ = 0;
  u32 start_ = kControlBytes;
};
