// Brings the operands from global to shared memory. Expects `kShape`.
#pragma once

#include "kernels/device/ampere.cuh"

extern __shared__ __align__(128) char shared[];

// Strides count bytes.
struct Input {
  const char* data;
  const float* block_scales;
  i64 stride;
  i64 batch_stride;
};

// One operand's box within a stage.
template <bool kIsP>
struct Box {
  static constexpr Side kSide = kIsP ? kShape.p : kShape.q;
  static constexpr bool kKMajor = kSide.k_major;
  static constexpr int kRows = kShape.BoxRows(kSide);
  static constexpr int kRowBytes = kShape.BoxRowBytes(kSide);
  static constexpr int kPaddedRowBytes = Shape::PaddedRowBytes(kSide);
  static constexpr int kStart = kIsP ? 0 : kShape.BoxBytes(kShape.p);

  // Where a byte of a stored row goes, from the box's start. For tensor cores the words of a row
  // are permuted, so that the same word of eight rows covers all banks. Whole multiples of 8 rows
  // and of 128 bytes simply add.
  static TILESMITH_INLINE constexpr u32 Place(u32 row, u32 byte) {
    if constexpr (kShape.exact) {
      return kKMajor ? byte / 4 * kPaddedRowBytes + 4 * row : row * kPaddedRowBytes + byte;
    }
    constexpr u32 kWords = Least(kRowBytes / 16, 8);
    return row * kRowBytes + (byte ^ row % 8 / (8 / kWords) * 16);
  }
};

// A thread's share of the copies of successive boxes. All that lies past an end becomes zero.
template <bool kIsP>
class Loader {
 public:
  // The boxes cover `first` up to `end` along p or q.
  TILESMITH_INLINE Loader(const Input& input, int batch, int first, int end, int k_first, int k_end)
      : stride_(input.stride) {
    const int row = (kKMajor ? first : k_first) + threadIdx.x / kAcross;
    const int column = (kKMajor ? k_first : first) + threadIdx.x % kAcross * kWordElements;
    source_ = input.data + batch * input.batch_stride + row * stride_ + i64{column} * kElementBytes;
    rows_left_ = (kKMajor ? end : k_end) - row;
    columns_left_ = (kKMajor ? k_end : end) - column;
    place_ = Own::kStart + Own::Place(threadIdx.x / kAcross, threadIdx.x % kAcross * kWordBytes);
  }

  TILESMITH_INLINE void CopyNext(u32 stage) {
    if (kDown > Own::kRows && threadIdx.x >= Own::kRows * kAcross) return;
    const char* source = source_;
#pragma unroll
    for (int row = 0; row < Own::kRows; row += kDown, source += kDown * stride_) {
#pragma unroll
      for (int byte = 0; byte < Own::kRowBytes; byte += kAcross * kWordBytes) {
        const int left = columns_left_ - byte / kElementBytes;
        const int bytes =
            kWordElements == 1 ? kWordBytes : min(left, kWordElements) * kElementBytes;
        CopyAsync<kWordBytes>(stage + place_ + Own::Place(row, byte), source + byte,
                              row < rows_left_ && left > 0 ? bytes : 0);
      }
    }
    source_ += kStepK * (kKMajor ? kElementBytes : stride_);
    (kKMajor ? columns_left_ : rows_left_) -= kStepK;
  }

 private:
  using Own = Box<kIsP>;
  static constexpr bool kKMajor = Own::kKMajor;
  static constexpr int kStepK = kShape.StepK();
  static constexpr int kElementBytes = kShape.element_bytes;
  static constexpr int kWordBytes = Own::kSide.word_bytes;
  static constexpr int kWordElements = kWordBytes / kElementBytes;
  // Threads side by side in a row: enough to avoid bank conflicts, and to give all of them work.
  static constexpr int kLeastAcross = kKMajor ? 8 : 128 / kWordBytes;
  static constexpr int kBusyAcross = kShape.Threads() / Own::kRows;
  static constexpr int kAcross =
      Least(Own::kRowBytes / kWordBytes, kBusyAcross > kLeastAcross ? kBusyAcross : kLeastAcross);
  static constexpr int kDown = kShape.Threads() / kAcross;

  const char* source_;
  i64 stride_;
  int rows_left_;
  int columns_left_;
  u32 place_;
};
