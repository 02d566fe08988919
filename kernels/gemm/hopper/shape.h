// What is fixed when the Hopper GEMM is compiled, and all that follows from it. The host and the
// kernel both include this.
//
// The kernel computes out[p, q] = sum over k of P[p, k] Q[q, k]. P is the tensor cores' 64-row
// operand: A, or B if the operands are swapped. A slab is 128 bytes of k.
#pragma once

namespace tilesmith::hopper {

inline constexpr int kSlabBytes = 128;
inline constexpr int kMostStages = 16;
inline constexpr int kMostClusterBlocks = 8;
// Barriers and work descriptions, at the start of shared memory.
inline constexpr int kControlBytes = 1024;
// A warp stages its output in rounds of 16 x 64 values, in two buffers.
inline constexpr int kRoundColumns = 64;
inline constexpr int kRoundBytes = 16 * kRoundColumns * 2;

// Rows of 16-bit elements that are this far apart are equally far from a 16-byte boundary.
inline constexpr int kRowClasses = 8;

// How blocks that share a tile's k bring their sums together.
enum Sharing : int {
  // They do not: a block has all of k, or its part goes to scratch for a second kernel.
  kAlone,
  // The blocks of a cluster read each other's sums.
  kInCluster,
  // The last wave's work is spread evenly. The last warp to finish a tile adds its pieces in order.
  kStreamK,
};

enum Store : int {
  // From registers: one value at a time, or aligned pairs.
  kSingles,
  kPairs,
  // Through shared memory: by tensor copies, or by the warp itself where rows are not aligned.
  kBoxes,
  kRows,
};

// All members are ints, so that the host can list them.
struct Shape {
  constexpr bool operator==(const Shape&) const = default;

  // Warpgroups that work on one tile together.
  constexpr int Team() const { return ping_pong ? 1 : consumers; }
  // The 64-row products that each of them does. A tile may have fewer than 64 rows: the tensor
  // cores then also read what follows it, and those sums are dropped.
  constexpr int Repeats() const { return (tile_p + 64 * Team() - 1) / (64 * Team()); }
  constexpr int Accumulators() const { return Repeats() * tile_q / 2; }
  constexpr int Strips() const { return (tile_p + 15) / 16; }
  constexpr int Multicast() const { return cluster_p * cluster_q; }
  constexpr int SlabK() const { return kSlabBytes / element_bytes; }
  // A tile then takes its rows from one class. Each class has its own tensor maps, which start at
  // the boundary before its first row, so that unaligned rows need no copy.
  constexpr bool ByClasses() const { return shift_k || shift_q; }
  // Whether P (side 0) or Q (1) has a map of its own for its last box.
  constexpr bool HasEdge(int side) const {
    return (side == 0 ? p_k_major : q_k_major) && !ByClasses() && !second_product && !grouped;
  }
  constexpr bool IsStaged() const { return store == kBoxes || store == kRows; }

  // The widest of 64, 32 and 16 elements that divides `extent`.
  static constexpr int ChunkOf(int extent) {
    if (extent % 64 == 0) return 64;
    return extent % 32 == 0 ? 32 : 16;
  }

  // An estimate of a consumer thread's needs.
  constexpr int Registers() const {
    return Accumulators() + (promote ? tile_q / 2 : 0) + (deferred ? Accumulators() / 2 : 0) +
           (widen_p ? 32 : 0) + 36;
  }
  // A quarter of a multiprocessor has 512 registers per lane, and warps are dealt out to quarters.
  constexpr int RegisterLimit(int blocks) const {
    const int limit = 512 / ((blocks * (4 * consumers + 1) + 3) / 4) / 8 * 8;
    return limit < 255 ? limit : 255;
  }
  // The producer then is a whole warpgroup, and gives its registers to the consumers.
  constexpr bool TradesRegisters() const {
    return consumers > 1 && Registers() + 16 > RegisterLimit(1);
  }
  constexpr int ProducerRegisters() const { return consumers == 2 ? 40 : 32; }
  constexpr int ConsumerRegisters() const {
    if (!TradesRegisters()) return RegisterLimit(1);
    return consumers == 2 ? 232 : 160;
  }
  constexpr int Threads() const { return 128 * consumers + (TradesRegisters() ? 128 : 32); }
  // The blocks that registers leave room for on one multiprocessor, up to 2.
  constexpr int Blocks() const { return Registers() + 8 <= RegisterLimit(2) ? 2 : 1; }

  constexpr int PRowBytes() const { return widen_p ? kSlabBytes / 2 : kSlabBytes; }
  constexpr int SlabBytes() const { return tile_p * PRowBytes() + tile_q * kSlabBytes; }
  constexpr int StageBytes() const { return slabs * SlabBytes(); }
  constexpr bool CanLead() const {
    return one_tile && consumers == 2 && IsStaged() && !promote && !widen_p;
  }
  constexpr int RoundsAcross() const { return (tile_q + kRoundColumns - 1) / kRoundColumns; }
  // A cluster's blocks lay their sums out like the output, with a pitch that spreads the banks.
  constexpr int SumsPitch() const {
    return q_contiguous ? tile_q / 16 * 16 + 8 : 16 * Strips() + 4;
  }
  constexpr int StagingBytes() const {
    if (sharing == kInCluster) return 4 * SumsPitch() * (q_contiguous ? 16 * Strips() : tile_q);
    return IsStaged() && !one_tile ? 4 * consumers * 2 * kRoundBytes : 0;
  }
  constexpr int RingOffset() const { return kControlBytes + (one_tile ? 0 : StagingBytes()); }
  constexpr int SharedBytes(int stages) const {
    const int overread = (64 - tile_p - tile_q) * kSlabBytes;
    const int ring = stages * StageBytes() + (overread > 0 ? overread : 0);
    return RingOffset() + (one_tile && StagingBytes() > ring ? StagingBytes() : ring);
  }

  constexpr bool IsValid() const {
    const bool tiles = tile_q % 8 == 0 && tile_q <= 256 &&
                       (tile_p < 64 ? tile_p % 8 == 0 && Team() == 1
                                    : tile_p == 64 * Team() * Repeats() && Repeats() <= 2);
    // Each block loads a share of a multicast tile: whole groups of 8 stored rows.
    const bool loads = (p_k_major ? tile_p % (8 * cluster_q) : tile_p % 16 + 8 % cluster_q) == 0 &&
                       (q_k_major ? tile_q % (8 * cluster_p) : tile_q % 16 + 8 % cluster_p) == 0;
    // With one tile, each consumer stages all its rounds in one stage.
    const bool rounds =
        !one_tile || !IsStaged() ||
        (Strips() + Team() - 1) / Team() * RoundsAcross() * kRoundBytes <= StageBytes();
    const bool stores =
        IsStaged() ? tile_p % 16 == 0 && tile_q % 16 == 0 && sharing != kInCluster : !deferred;
    // Only an axis that is not the contiguous one can start anywhere.
    const bool classes =
        !ByClasses() || (!swap && !grouped && !second_product && tile_p >= 64 && IsStaged() &&
                         (shift_k ? p_k_major && !q_k_major && !shift_q : q_k_major));
    const bool widening = !widen_p || (p_k_major && tile_p % (16 * cluster_q) == 0 && !deferred);
    const bool roles = one_tile ? !ping_pong && !deferred && !grouped && sharing != kStreamK
                                : sharing != kInCluster;
    // The compiler wants each single product to fit the registers that a thread starts with.
    const bool fits = Registers() <= ConsumerRegisters() && tile_q / 2 + 26 <= RegisterLimit(1);
    return tiles && loads && rounds && stores && roles && widening && fits && classes &&
           (!grouped || (Multicast() == 1 && sharing == kAlone));
  }

  int swap;
  int tile_p;
  int tile_q;
  // Warpgroups that multiply.
  int consumers;
  // Two consumers take tiles in turn, so that one's epilogue hides under the other's products.
  int ping_pong;
  // The tiles of one cluster. Its blocks load what they have in common once, by multicast.
  int cluster_p;
  int cluster_q;
  // Slabs per stage of the ring.
  int slabs;
  // Blocks are not persistent. The ring is then free to stage the output.
  int one_tile;
  int sharing;
  int store;
  // A finished tile waits in registers, rounded, and is stored during the next tile's products.
  int deferred;
  int element_bytes;
  int q_contiguous;
  int p_k_major;
  int q_k_major;
  // Each slab is summed apart, since the tensor cores keep only some 14 bits of an fp8 sum.
  int promote;
  int block_scales;
  int second_product;
  int grouped;
  // A's rows are not aligned: a class's k starts below 0, and B is loaded to match.
  int shift_k;
  // The output's rows are not aligned: a class's columns start below 0, and B is loaded to match.
  int shift_q;
  // P is int8, and is widened in registers. Its slabs are half as long.
  int widen_p;
};

}  // namespace tilesmith::hopper
