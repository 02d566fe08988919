// Copies a matrix an element at a time. Expects the constants kFrom, kTo and kTranspose.
#include "kernels/gemm/copy.cuh"

// Widens elements from kFrom to kTo, and transposes each matrix if kTranspose. `row_bytes` and
// `rows` are the source's.
extern "C" __global__ void __launch_bounds__(256) ConvertElements(Copy copy) {
  constexpr int kSide = 64;
  __shared__ u32 tile[kSide][kSide + 1];
  const int columns = copy.row_bytes / BytesOf(kFrom);
  const int tiles_across = (columns + kSide - 1) / kSide;
  const i64 matrix_tiles = i64{tiles_across} * ((copy.rows + kSide - 1) / kSide);
  const int new_rows = kTranspose ? columns : copy.rows;
  WaitForPredecessor();
  AdmitSuccessor();
  for (i64 index = blockIdx.x; index < matrix_tiles * copy.batches; index += gridDim.x) {
    const i64 batch = index / matrix_tiles;
    const int top = index % matrix_tiles / tiles_across * kSide;
    const int left = index % matrix_tiles % tiles_across * kSide;
    const int column = left + threadIdx.x % kSide;
    u32 loaded[kSide / 4] = {};
#pragma unroll
    for (int i = 0; i < kSide / 4; ++i) {
      const int row = top + 4 * i + threadIdx.x / kSide;
      if (row >= copy.rows || column >= columns) continue;
      const char* const source = copy.source + batch * copy.batch_stride + row * copy.stride;
      if constexpr (kFrom != kTo) {
        loaded[i] = PackPair(kTo, LoadElement(kFrom, source, column), 0);
      } else if constexpr (BytesOf(kFrom) == 4) {
        loaded[i] = reinterpret_cast<const u32*>(source)[column];
      } else if constexpr (BytesOf(kFrom) == 2) {
        loaded[i] = reinterpret_cast<const u16*>(source)[column];
      } else {
        loaded[i] = reinterpret_cast<const u8*>(source)[column];
      }
    }
#pragma unroll
    for (int i = 0; i < kSide / 4; ++i) {
      tile[4 * i + threadIdx.x / kSide][threadIdx.x % kSide] = loaded[i];
    }
    __syncthreads();
    // Each thread writes whole words. The pitch leaves room for those past the row's end.
    constexpr int kPerWord = 4 / BytesOf(kTo);
    constexpr int kRowWords = kSide / kPerWord;
#pragma unroll
    for (int i = threadIdx.x; i < kSide * kRowWords; i += 256) {
      const int y = i / kRowWords;
      const int x = i % kRowWords * kPerWord;
      u32 word = 0;
#pragma unroll
      for (int j = 0; j < kPerWord; ++j) {
        word |= (kTranspose ? tile[x + j][y] : tile[y][x + j]) << (8 * BytesOf(kTo) * j);
      }
      const int row = (kTranspose ? left : top) + y;
      const i64 byte = i64{(kTranspose ? top : left) + x} * BytesOf(kTo);
      if (row < new_rows && byte < copy.pitch) {
        *reinterpret_cast<u32*>(copy.destination + (batch * new_rows + row) * copy.pitch + byte) =
            word;
      }
    }
    __syncthreads();
  }
}
