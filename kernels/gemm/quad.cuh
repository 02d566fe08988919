// Four sums that move as one 16-byte word. Expects GemmOutput's definitions.
#pragma once

struct alignas(16) Quad {
  TILESMITH_INLINE void operator+=(const Quad& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += other.sums[i];
  }

  Sum sums[4];
};

// Stores a thread's part of a 16x8 tensor-core fragment: (p, q) and (p, q + 1), then the same at
// p + 8. q is even. With kPaired, such a pair is aligned in memory as one word.
template <bool kPaired>
TILESMITH_INLINE void StoreFragment(const Output& output, int batch, int p, int q, int p_end,
                                    int q_end, const Quad& quad) {
  constexpr Epilogue epilogue = kEpilogue;
  float values[4];
  if constexpr (epilogue.type != kInt32) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = Finish(epilogue, output, batch, p + i / 2 * 8, q + i % 2, quad.sums[i]);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    u32 words[2];
    if constexpr (BytesOf(epilogue.type) == 2) {
      words[0] = PackPair(epilogue.type, values[2 * half], values[2 * half + 1]);
      words[1] = words[0] >> 16;
    } else {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        words[i] = epilogue.type == kInt32 ? static_cast<u32>(quad.sums[2 * half + i])
                                           : BitCast<u32>(values[2 * half + i]);
      }
    }
    if (p + 8 * half >= p_end) continue;
#pragma unroll
    for (int i = 0; i < (kPaired ? 1 : 2); ++i) {
      if (q + i >= q_end) continue;
      char* const place =
          static_cast<char*>(output.data) +
          OffsetOf(epilogue, output, batch, p + 8 * half, q + i) * BytesOf(epilogue.type);
      if constexpr (BytesOf(epilogue.type) == 4 && kPaired) {
        *reinterpret_cast<uint2*>(place) = {words[0], words[1]};
      } else if constexpr (BytesOf(epilogue.type) == 4 || kPaired) {
        *reinterpret_cast<u32*>(place) = words[i];
      } else {
        *reinterpret_cast<u16*>(place) = words[i];
      }
    }
  }
}

// Stores four neighbours in memory: from `first` on, in stored row `line`. It skips any that lie
// outside the output.
TILESMITH_INLINE void StoreRun(const Output& output, int batch, int line, int first,
                               const Quad& quad) {
  constexpr Epilogue epilogue = kEpilogue;
  constexpr int kBytes = BytesOf(epilogue.type);
  const int count = (epilogue.q_contiguous ? output.q_size : output.p_size) - first;
  if (line >= (epilogue.q_contiguous ? output.p_size : output.q_size) || count <= 0) return;
  u32 words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    words[i] =
        epilogue.type == kInt32
            ? BitCast<u32>(quad.sums[i])
            : BitCast<u32>(Finish(epilogue, output, batch, epilogue.q_contiguous ? line : first + i,
                                  epilogue.q_contiguous ? first + i : line, quad.sums[i]));
  }
  if constexpr (kBytes == 2) {
    words[0] = PackPair(epilogue.type, BitCast<float>(words[0]), BitCast<float>(words[1]));
    words[1] = PackPair(epilogue.type, BitCast<float>(words[2]), BitCast<float>(words[3]));
  }
  char* const place = static_cast<char*>(output.data) +
                      (batch * output.batch_stride + line * output.stride + first) * kBytes;
  if (count >= 4 && reinterpret_cast<u64>(place) % (4 * kBytes) == 0) {
    if constexpr (kBytes == 2) {
      *reinterpret_cast<uint2*>(place) = {words[0], words[1]};
    } else {
      *reinterpret_cast<uint4*>(place) = {words[0], words[1], words[2], words[3]};
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count && kBytes == 2) reinterpret_cast<u16*>(place)[i] = words[i / 2] >> i % 2 * 16;
    if (i < count && kBytes == 4) reinterpret_cast<u32*>(place)[i] = words[i];
  }
}
