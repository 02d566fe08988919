#include "kernels/problem/attention_counts.h"

#include <algorithm>

namespace tilesmith {
namespace {

// The pairs of a query i and a key j with j <= i + diagonal.
absl::int128 PairsUpTo(int64_t diagonal, int64_t queries, int64_t keys) {
  // The sum of min(t, keys) for t from 1 to `end`.
  const auto ramp = [keys](int64_t end) {
    const absl::int128 rising = std::clamp<int64_t>(end, 0, keys);
    return rising * (rising + 1) / 2 + absl::int128(std::max<int64_t>(end - keys, 0)) * keys;
  };
  return ramp(queries + diagonal) - ramp(diagonal);
}

}  // namespace

void AttentionCounts::Add(int64_t times, int64_t length, int64_t keys, v1::Attention::Causal causal,
                          int64_t window) {
  const absl::uint128 all = absl::uint128(length) * keys;
  absl::uint128 seen = all;
  if (causal != v1::Attention::NOT_CAUSAL) {
    const int64_t diagonal = causal == v1::Attention::BOTTOM_RIGHT ? keys - length : 0;
    if (window == 0) window = length + keys;
    seen = absl::uint128(PairsUpTo(diagonal, length, keys) -
                         PairsUpTo(diagonal - window, length, keys));
    keys = std::min(keys, length + diagonal) - std::clamp<int64_t>(diagonal - window + 1, 0, keys);
  }
  queries += absl::uint128(times) * length;
  seen_keys += absl::uint128(times) * (length > 0 ? keys : 0);
  pairs += times * all;
  seen_pairs += times * seen;
}

AttentionCounts CountAttention(const AttentionView& view) {
  const v1::Attention& attention = view.attention;
  AttentionCounts counts;
  const auto add = [&](int64_t times, int64_t queries, int64_t keys) {
    counts.Add(times, queries, keys, attention.causal(), attention.window());
  };
  if (attention.has_packed()) {
    for (int64_t i = 0; i < view.batch; ++i) {
      add(1, TypicalLength(i, view.batch, view.q.tokens.typical(), view.seq_q),
          TypicalLength(i, view.batch, view.k.tokens.typical(), view.seq_kv.typical()));
    }
  } else if (const int64_t document = attention.document(); document > 0) {
    add(view.batch * (view.seq_q / document), document, document);
    add(view.batch, view.seq_q % document, view.seq_q % document);
    counts.pairs = counts.queries * view.seq_q;
  } else {
    add(view.batch, view.seq_q, view.seq_kv.typical());
  }
  if (attention.has_block_mask()) {
    const int64_t percent = attention.block_mask().percent_kept();
    const int64_t rows = CeilDiv(view.seq_q, kMaskBlock);
    counts.seen_pairs = std::min(counts.seen_pairs, counts.pairs * percent / 100);
    counts.seen_keys = counts.seen_keys * std::min<int64_t>(percent * rows, 100) / 100;
  }
  return counts;
}

int64_t TypicalLength(int64_t index, int64_t count, int64_t total, int64_t longest) {
  if (index-- == 0) return longest;
  const int64_t others = count - 1;
  const int64_t mean = (total - longest) / others;
  const int64_t length = mean + (index < (total - longest) % others ? 1 : 0);
  if (index == others - 1 && index % 2 == 0) return length;
  // Each pair moves apart by one of four steps.
  const int64_t most = std::clamp<int64_t>(longest - mean - 1, 0, mean * 3 / 4);
  const int64_t step = most * (4 - index / 2 % 4) / 4;
  return index % 2 == 0 ? length - step : length + step;
}

}  // namespace tilesmith
