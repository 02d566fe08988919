// How much of attention's work its masks leave.
#pragma once

#include <cstdint>

#include "absl/numeric/int128.h"
#include "kernels/problem/attention_view.h"

namespace tilesmith {

// Sums over sequences, for one head.
struct AttentionCounts {
  // Adds `times` sequences of `length` queries. A `window` of 0 is none.
  void Add(int64_t times, int64_t length, int64_t keys, v1::Attention::Causal causal,
           int64_t window);

  absl::uint128 queries = 0;
  // Those that some query sees.
  absl::uint128 seen_keys = 0;
  absl::uint128 pairs = 0;
  absl::uint128 seen_pairs = 0;
};

// At the lengths that the problem is timed at, and with a block mask's stated share.
AttentionCounts CountAttention(const AttentionView& view);

// Backward computes the scores again, then the gradients of the scores, V, Q and K.
inline int64_t FlopsPerPair(int64_t head_dim, int64_t value_dim, bool backward) {
  return 2 * (backward ? 3 * head_dim + 2 * value_dim : head_dim + value_dim);
}

// The length at which one of `count` packed sequences is timed and costed. The first is the
// `longest`, the others lie around their mean, and all add up to `total`.
int64_t TypicalLength(int64_t index, int64_t count, int64_t total, int64_t longest);

}  // namespace tilesmith
