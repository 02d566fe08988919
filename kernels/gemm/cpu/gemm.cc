// The CPU's GEMM: each block packs its inputs as floats and runs a register-tiled loop.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/gemm/epilogue.h"

namespace tilesmith::device {
namespace {

// A or B, as lines that run along k: the rows of A, or the columns of B.
struct Input {
  const void* data;
  i64 line_stride;
  i64 k_stride;
  i64 batch_stride;
  Type type;
  int k;
};

struct Arguments {
  Output output;
  // A, B, A2 and B2.
  Input inputs[4];
  const int* group_ends;
  Epilogue epilogue;
  int groups;
  int block_scales;
  int batches;
  int block_m;
  int block_n;
};

// A block scale's length. Floats also hold the sum of this many int8 products exactly.
constexpr int kDepth = 128;
constexpr int kRows = 6;
constexpr int kColumns = 32;

// Packs `count` lines in strips of kWidth, k-major inside a strip, and pads with zeros.
template <int kWidth, Type kType>
TILESMITH_INLINE void PackAs(const Input& input, i64 start, int count, int depth, float* packed) {
  for (int strip = 0; strip < count; strip += kWidth, packed += i64{kWidth} * kDepth) {
    const int lines = Least(kWidth, count - strip);
    for (int k = 0; k < depth; ++k) {
      const i64 first = start + strip * input.line_stride + k * input.k_stride;
      for (int i = 0; i < kWidth; ++i) {
        packed[k * kWidth + i] =
            i < lines ? LoadElement(kType, input.data, first + i * input.line_stride) : 0;
      }
    }
  }
}

template <int kWidth, Type... kTypes>
TILESMITH_INLINE void Pack(const Input& input, i64 start, int count, int depth, float* packed) {
  ((input.type == kTypes ? PackAs<kWidth, kTypes>(input, start, count, depth, packed) : void()),
   ...);
}

// Adds scales[row] times the product of two strips to a kRows x kColumns tile of `sums`. It takes
// two vectors of kLanes floats at a time, which is what the registers hold.
template <int kLanes>
TILESMITH_INLINE void MultiplyStrips(const float* a, const float* b, int depth, const float* scales,
                                     double* sums, i64 stride) {
  using Vector [[gnu::vector_size(4 * kLanes)]] = float;
  for (int column = 0; column < kColumns; column += 2 * kLanes) {
    Vector tile[kRows][2] = {};
    for (i64 k = 0; k < depth; ++k) {
      Vector left;
      Vector right;
      std::memcpy(&left, b + k * kColumns + column, sizeof(left));
      std::memcpy(&right, b + k * kColumns + column + kLanes, sizeof(right));
      for (int row = 0; row < kRows; ++row) {
        tile[row][0] += a[k * kRows + row] * left;
        tile[row][1] += a[k * kRows + row] * right;
      }
    }
    float values[kRows][2 * kLanes];
    std::memcpy(values, tile, sizeof(tile));
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < 2 * kLanes; ++i) {
        sums[row * stride + column + i] += scales[row] * values[row][i];
      }
    }
  }
}

struct Block {
  int batch;
  // B's matrix: the batch, or the group.
  int b_batch;
  int top;
  int rows;
  int left;
  int columns;
};

template <int kLanes>
TILESMITH_INLINE void RunBlock(const Arguments& arguments, const Block& block) {
  const Output& output = arguments.output;
  const i64 height = i64{(block.rows + kRows - 1) / kRows} * kRows;
  const i64 width = i64{(block.columns + kColumns - 1) / kColumns} * kColumns;
  auto* const sums = static_cast<double*>(
      std::calloc(height * width * sizeof(double) + (height + width) * kDepth * sizeof(float), 1));
  if (sums == nullptr) std::abort();
  auto* const a = reinterpret_cast<float*>(sums + height * width);
  float* const b = a + height * kDepth;
  for (i64 product = 0; product < 2; ++product) {
    const Input& a_input = arguments.inputs[2 * product];
    const Input& b_input = arguments.inputs[2 * product + 1];
    const i64 steps = (a_input.k + kDepth - 1) / kDepth;
    for (i64 step = 0; step < steps; ++step) {
      const int depth = static_cast<int>(Least<i64>(kDepth, a_input.k - step * kDepth));
      const auto start = [&](const Input& input, int batch, int line) {
        return batch * input.batch_stride + line * input.line_stride +
               step * kDepth * input.k_stride;
      };
      Pack<kRows, kFp16, kBf16, kFp32, kInt8, kFp8E4m3, kFp8E5m2>(
          a_input, start(a_input, block.batch, block.top), block.rows, depth, a);
      Pack<kColumns, kFp16, kBf16, kFp32, kInt8, kFp8E4m3, kFp8E5m2>(
          b_input, start(b_input, block.b_batch, block.left), block.columns, depth, b);
      for (i64 column = 0; column < width; column += kColumns) {
        for (i64 row = 0; row < height; row += kRows) {
          float scales[kRows] = {1, 1, 1, 1, 1, 1};
          for (int i = 0; arguments.block_scales && i < kRows && row + i < block.rows; ++i) {
            scales[i] = output.a_scale[(block.top + row + i) * steps + step] *
                        output.b_scale[(block.left + column) / kDepth * steps + step];
          }
          MultiplyStrips<kLanes>(a + row * kDepth, b + column * kDepth, depth, scales,
                                 sums + row * width + column, width);
        }
      }
    }
  }
  for (int row = 0; row < block.rows; ++row) {
    for (int column = 0; column < block.columns; ++column) {
      StoreSum(arguments.epilogue, output, block.batch, block.top + row, block.left + column,
               sums[row * width + column]);
    }
  }
  std::free(sums);
}

__attribute__((target("arch=x86-64-v4"))) void RunWide(const Arguments& arguments,
                                                       const Block& block) {
  RunBlock<16>(arguments, block);
}

__attribute__((target("arch=x86-64-v3"))) void RunNarrow(const Arguments& arguments,
                                                         const Block& block) {
  RunBlock<8>(arguments, block);
}

void Run(const Arguments& arguments, const Block& block) {
  if (__builtin_cpu_supports("avx512vl")) return RunWide(arguments, block);
  if (__builtin_cpu_supports("avx2")) return RunNarrow(arguments, block);
  RunBlock<4>(arguments, block);
}

}  // namespace

extern "C" void Gemm(const Arguments* arguments, i64 first, i64 blocks) {
  const int m = arguments->output.p_size;
  const int n = arguments->output.q_size;
  const i64 down = (m + arguments->block_m - 1) / arguments->block_m;
  const i64 across = (n + arguments->block_n - 1) / arguments->block_n;
  for (i64 index = first; index < down * across * arguments->batches; index += blocks) {
    const auto batch = static_cast<int>(index / across / down);
    const auto left = static_cast<int>(index % across * arguments->block_n);
    const int columns = Least(arguments->block_n, n - left);
    auto top = static_cast<int>(index / across % down * arguments->block_m);
    const int bottom = top + Least(arguments->block_m, m - top);
    if (arguments->groups == 0) Run(*arguments, {batch, batch, top, bottom - top, left, columns});
    for (int group = 0; group < arguments->groups; ++group) {
      const int end = Least(arguments->group_ends[group], bottom);
      if (end > top) Run(*arguments, {batch, group, top, end - top, left, columns});
      top = std::max(top, end);
    }
  }
}

}  // namespace tilesmith::device
