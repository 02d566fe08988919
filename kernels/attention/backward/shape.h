// What one pass of attention's backward kernel is compiled for, and the layout that follows. It
// compiles under NVRTC and for the CPU.
//
// A block keeps the rows of two tensors X and Y, and streams the matching two through a ring of
// stages, a step at a time. It keeps K and V and streams Q and dO, or the other way round. The
// tokens that it keeps are the rows of its scores, and a step's tokens are their columns.
#pragma once

#include "kernels/attention/sequence.h"

namespace tilesmith::attention::backward {

enum Pass : int {
  // dK and dV, and each step's share of dQ.
  kFused,
  // dK and dV.
  kKeys,
  // Likewise, for heads so large that one warpgroup sums dV and the other dK of the same keys.
  kDivided,
  // dQ.
  kQueries,
};

inline constexpr int kThreads = 384;
inline constexpr int kMostStages = 4;
inline constexpr int kControlBytes = 1024;
// Sums leave a warpgroup in pieces of 64 rows and this many columns.
inline constexpr int kPieceColumns = 32;
inline constexpr int kPieceBytes = 64 * kPieceColumns * 4;

constexpr int PiecesOf(int size) { return (size + kPieceColumns - 1) / kPieceColumns; }
// A tile is stored as chunks of 64 elements of each of its rows.
constexpr int ChunksOf(int size) { return (size + 63) / 64; }

// All members are ints, so that the host can list them.
struct Shape {
  constexpr bool KeepsKeys() const { return pass != kQueries; }
  constexpr int Rows() const { return pass == kDivided ? 64 : 128; }
  // Fused: the columns of dQ that a warpgroup computes for 64 queries.
  constexpr int ShareColumns() const { return ChunksOf(x_size) * columns / 2; }

  constexpr int ShareFlops() const { return pass == kFused ? 256 * Rows() * ShareColumns() : 0; }
  constexpr int StepFlops() const {
    const int scores = (x_size + 15) / 16 * 16 + (y_size + 15) / 16 * 16;
    const int sums = kPieceColumns * (PiecesOf(x_size) + (KeepsKeys() ? PiecesOf(y_size) : 0));
    return 2 * Rows() * columns * (scores + sums) + ShareFlops();
  }

  // What a consumer holds at most, addresses aside.
  constexpr int Registers() const {
    const int x = 16 * PiecesOf(x_size);
    const int y = KeepsKeys() ? 16 * PiecesOf(y_size) : 0;
    if (pass == kDivided) return Most(x, y) + columns * 3 / 4;
    return x + y + columns + (early != 0 ? columns / 4 : 0);
  }

  constexpr int TokenBytes() const { return 128 * (ChunksOf(x_size) + ChunksOf(y_size)); }
  constexpr int KeptBytes() const { return Rows() * TokenBytes(); }
  constexpr int StageBytes() const { return columns * TokenBytes(); }
  constexpr int StatisticsBytes() const { return KeepsKeys() ? 8 * columns : 0; }
  // What the warpgroups hand each other in a step: dS if fused, or P if divided.
  constexpr int HandedBytes() const {
    return pass == kFused || pass == kDivided ? 256 * columns : 0;
  }
  constexpr int ShareBytes() const { return pass == kFused ? 512 * ShareColumns() : 0; }

  constexpr int KeptOffset() const { return kControlBytes; }
  constexpr int StageOffset() const { return KeptOffset() + kept * KeptBytes(); }
  constexpr int HandedOffset() const { return StageOffset() + stages * StageBytes(); }
  constexpr int ShareOffset() const {
    return HandedOffset() + (pass == kFused ? 2 : 1) * HandedBytes();
  }
  constexpr int StatisticsOffset() const { return ShareOffset() + 2 * ShareBytes(); }
  constexpr int SharedBytes() const { return StatisticsOffset() + stages * StatisticsBytes(); }

  constexpr bool IsValid() const {
    if (pass == kFused && (columns % 64 != 0 || ShareColumns() > 64)) return false;
    if (ping_pong != 0 && pass == kDivided) return false;
    if (early != 0 && pass != kFused && pass != kKeys) return false;
    return columns > 0 && columns % 16 == 0 && stages >= 2 && stages <= kMostStages &&
           Registers() <= (early != 0 ? 208 : 192);
  }

  int pass;
  int x_size;
  int y_size;
  int columns;
  int stages;
  // Buffers for the kept rows: 1 or 2.
  int kept;
  // dV's product starts before dS is known, which takes more registers.
  int early;
  // The warpgroups take turns at the tensor cores.
  int ping_pong;
};

// The steps of a block of rows, for a sequence or for a model of one.
struct Span {
  TILESMITH_INLINE Span(const Traits& traits, const Sequence& sequence, bool keeps_keys, int row,
                        int rows, int columns) {
    const int last = Least(row + rows, keeps_keys ? sequence.keys : sequence.queries) - 1;
    const int begin =
        keeps_keys ? sequence.FirstQuery(traits, row) : sequence.FirstKey(traits, row);
    const int stop = keeps_keys ? sequence.QueryEnd(traits, last) : sequence.KeyEnd(traits, last);
    if (begin >= stop) return;
    first = begin / columns;
    end = (stop + columns - 1) / columns;
  }

  // Tiles of columns. Each of them has a pair that no mask but the block mask removes.
  int first = 0;
  int end = 0;
};

}  // namespace tilesmith::attention::backward
