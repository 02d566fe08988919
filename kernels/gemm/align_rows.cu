// Copies unaligned rows to aligned ones.
#include "kernels/gemm/copy.cuh"

namespace {

constexpr int kWordsPerLane = 4;
constexpr int kWarpBytes = 32 * 16 * kWordsPerLane;

// The 16 bytes that start `shift` bytes into `low`.
TILESMITH_INLINE uint4 Extract(uint4 low, uint4 high, int shift) {
  u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace

// The first `first_blocks` blocks do one copy, the rest the other.
// It reads whole aligned words, each of which holds some of the row and so lies in a mapped page.
extern "C" __global__ void __launch_bounds__(128)
    AlignRows(Copy first, Copy second, int first_blocks) {
  const bool is_first = blockIdx.x < first_blocks;
  const Copy copy = is_first ? first : second;
  const u32 block = is_first ? blockIdx.x : blockIdx.x - first_blocks;
  const u32 blocks = is_first ? first_blocks : gridDim.x - first_blocks;
  const i64 row_pieces = (copy.row_bytes + kWarpBytes - 1) / kWarpBytes;
  const i64 pieces = row_pieces * copy.rows * copy.batches;
  AdmitSuccessor();
  for (i64 piece = block * 4LL + threadIdx.x / 32; piece < pieces; piece += blocks * 4LL) {
    const i64 row = piece / row_pieces;
    const i64 batch = row / copy.rows;
    const i64 start = (piece - row * row_pieces) * kWarpBytes + threadIdx.x % 32 * 16;
    const char* const source =
        copy.source + batch * copy.batch_stride + (row - batch * copy.rows) * copy.stride + start;
    const int shift = reinterpret_cast<u64>(source) % 16;
    const uint4* const words = reinterpret_cast<const uint4*>(source - shift);
    const int left = Least<i64>(copy.row_bytes - start, 2 * kWarpBytes);
#pragma unroll
    for (int i = 0; i < kWordsPerLane; ++i) {
      if (512 * i < left) asm volatile("prefetch.global.L2 [%0];" ::"l"(words + 32 * i));
    }
    WaitForPredecessor();
    uint4 low[kWordsPerLane] = {};
    uint4 high[kWordsPerLane] = {};
#pragma unroll
    for (int i = 0; i < kWordsPerLane; ++i) {
      if (512 * i < left) low[i] = words[32 * i];
      if (shift != 0 && 512 * i + 16 - shift < left) high[i] = words[32 * i + 1];
    }
    uint4* const destination =
        reinterpret_cast<uint4*>(copy.destination + row * copy.pitch + start);
#pragma unroll
    for (int i = 0; i < kWordsPerLane; ++i) {
      if (512 * i < left) destination[32 * i] = Extract(low[i], high[i], shift);
    }
  }
}
