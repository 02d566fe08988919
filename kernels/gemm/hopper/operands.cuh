// How a consumer hands a stage's contents to the tensor cores.
#pragma once

#include "kernels/gemm/hopper/tile.cuh"

// Describes quarter `part` of the slab of a tile that lies `offset` bytes into a stage.
template <int kTile, bool kKMajor>
TILESMITH_INLINE u64 Descriptor(u32 stage_address, u32 offset, int part) {
  constexpr int kWidth = kKMajor ? kSlabBytes : 2 * Shape::ChunkOf(kTile);
  // The address of a stage also holds its block's rank.
  return MatrixDescriptor(stage_address / 16 % 0x4000 + offset / 16 + part * (kKMajor ? 2 : kWidth),
                          kWidth, 64 * kWidth);
}

TILESMITH_INLINE u64 QDescriptor(u32 stage_address, int slab, int part) {
  return Descriptor<kShape.tile_q, kShape.q_k_major>(
      stage_address, slab * kShape.SlabBytes() + kShape.tile_p * kShape.PRowBytes(), part);
}

// Enqueues the products of one slab for one repeat.
template <typename Fragment>
TILESMITH_INLINE void MultiplySlab(Fragment* fragments, u32 stage_address, int slab, int repeat,
                                   const Warp& warp, bool accumulate) {
  const u32 offset =
      slab * kShape.SlabBytes() + (warp.InTeam() / 4 * kRepeats + repeat) * 64 * kSlabBytes;
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    Wgmma(fragments->sums, Descriptor<kShape.tile_p, kShape.p_k_major>(stage_address, offset, part),
          QDescriptor(stage_address, slab, part), accumulate || part > 0);
  }
}

TILESMITH_INLINE void PinAll(Quad* fragments, int count) {
#pragma unroll
  for (int i = 0; i < 4 * count; ++i) Pin(fragments[i / 4].sums[i % 4]);
}

// A warp's 16 rows of one slab of int8, as the tensor cores take 16-bit values from registers.
struct WideSlab {
  TILESMITH_INLINE WideSlab(u32 slab_offset, const Warp& warp, int repeat) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 row = warp.Row(repeat) + warp.lane / 4 + 8 * half;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u32 place = Swizzle(row * 64 + i / 2 * 16, 64) + i % 2 * 8 + warp.lane % 4 * 2;
        pairs[i / 2][i % 2 * 2 + half] =
            Widen(*reinterpret_cast<const u16*>(shared + slab_offset + place));
      }
    }
  }

  // Converts two bytes, exactly, by writing them into mantissas.
  static TILESMITH_INLINE u32 Widen(u32 two) {
    const u32 spread = __byte_perm(two, 0, 0x4140);
    u32 pair;
    if constexpr (kInputType == kFp16) {
      // (1024 + 128 + x) - (1024 + 128)
      asm("sub.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(spread ^ 0x64806480), "r"(0x64806480));
    } else {
      // (128 + the low seven bits) - (128, or 256 if x is negative)
      asm("sub.bf16x2 %0, %1, %2;"
          : "=r"(pair)
          : "r"(spread & 0x007F007F | 0x43004300), "r"(spread & 0x00800080 | 0x43004300));
    }
    return pair;
  }

  u32 pairs[4][4];
};

// The factors of a tile of an fp8 product: A's for each row, and B's for each 128 columns. Lanes
// that need the same ones each load those of another slab, a whole window of slabs ahead.
class BlockScales {
 public:
  TILESMITH_INLINE BlockScales(const Output& output, const Schedule& schedule, const Work& work,
                               const Warp& warp)
      : output_(output),
        pitch_(schedule.scales_per_row),
        first_slab_(work.first_step * kShape.slabs),
        lane_(warp.lane) {
    const int p = work.p + warp.Row(0);
    first_a_ = kShape.swap ? work.q + warp.lane % 4 * 2 : p + warp.lane / 4;
    // A warp's 16 rows, or else the tile's columns, lie inside one block of B.
    first_b_ = kShape.swap ? p : work.q;
    if constexpr (kShape.block_scales) LoadWindow(first_slab_);
  }

  // Slabs are visited in order, each for all repeats.
  TILESMITH_INLINE void Visit(u32 slab, int repeat) {
    const u32 place = (slab - first_slab_) % kWindow;
    if (repeat == 0 && place == 0) {
#pragma unroll
      for (int i = 0; i < kRepeats * kCount; ++i) {
        window_[i] = kShape.swap ? a_[i % kCount] * b_[i / kCount] : a_[i] * b_[0];
      }
      LoadWindow(slab + kWindow);
    }
    const u32 holder = kShape.swap ? 4 * place + lane_ % 4 : lane_ / 4 * 4 + place;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      factors_[i] = __shfl_sync(~0U, window_[repeat * kCount + i], holder);
      Pin(factors_[i]);
    }
  }

  TILESMITH_INLINE float Of(int group, int i) const {
    return factors_[kShape.swap ? 2 * group + i % 2 : i / 2];
  }

 private:
  static constexpr int kCount = kShape.swap ? 2 * kColumnGroups : 2;
  static constexpr u32 kWindow = kShape.swap ? 8 : 4;
  static constexpr int kLinesOfA = kShape.swap ? kCount : kRepeats * kCount;
  static constexpr int kLinesOfB = kShape.swap ? kRepeats : 1;

  TILESMITH_INLINE void LoadWindow(u32 slab) {
    const u32 last_a = (kShape.swap ? output_.q_size : output_.p_size) - 1;
    const u32 last_b = (kShape.swap ? output_.p_size : output_.q_size) - 1;
    const u64 column = min(slab + (kShape.swap ? lane_ / 4 : lane_ % 4), pitch_ - 1);
#pragma unroll
    for (int i = 0; i < kLinesOfB; ++i) {
      b_[i] = output_.b_scale[u64{min(first_b_ + 64 * i, last_b) / 128} * pitch_ + column];
    }
#pragma unroll
    for (int i = 0; i < kLinesOfA; ++i) {
      const u32 line = first_a_ + (kShape.swap ? i / 2 * 8 + i % 2 : i / 2 * 64 + i % 2 * 8);
      a_[i] = output_.a_scale[u64{min(line, last_a)} * pitch_ + column];
    }
  }

  const Output& output_;
  const u32 pitch_;
  const u32 first_slab_;
  const u32 lane_;
  u32 first_a_;
  u32 first_b_;
  float a_[kLinesOfA];
  float b_[kLinesOfB];
  float window_[kRepeats * kCount];
  float factors_[kCount];
};
