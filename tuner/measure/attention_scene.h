// What the harness's host and device code both know about attention. No candidate shares it.
#pragma once

#include "kernels/device/elements.h"

namespace tilesmith::device {

// A tensor of 16-bit elements. Strides count elements.
struct Rows {
  u16* At(i64 batch, i64 head, i64 token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }

  u16* data;
  i64 batch_stride;
  i64 head_stride;
  i64 token_stride;
};

// One entry of the batch, or one packed sequence.
struct Stretch {
  i64 batch;
  i64 query_start;
  i64 key_start;
  i64 queries;
  i64 keys;
  // Where its first query stands among the keys.
  i64 position;
};

// The tokens from `begin` to just before `end`.
struct Interval {
  i64 begin;
  i64 end;
};

// A problem with its operands. What it lacks is zero or null.
struct Scene {
  // The keys that a query may see, unless a block mask or the bias hides them. Both ends rise with
  // the query.
  Interval KeysOf(const Stretch& stretch, i64 query) const {
    Interval keys = {0, stretch.keys};
    if (document > 0) {
      keys.begin = query - query % document;
      keys.end = Least(keys.end, keys.begin + document);
    }
    const i64 next = stretch.position + query + 1;
    if (causal) keys.end = Least(keys.end, next);
    if (window > 0 && keys.begin < next - window) keys.begin = next - window;
    return keys;
  }

  Rows q, k, v, o, o_gradient, bias;
  float* lse;
  const Stretch* stretches;
  const int* page_table;
  const int* block_mask;
  const u32* partial_masks;
  const float* slopes;
  i64 sequences;
  i64 query_tokens;
  i64 window;
  i64 document;
  i64 table_columns;
  i64 mask_batches, mask_heads, mask_rows, mask_columns;
  int heads_q, group, head_dim, value_dim, page_size;
  Type type = kBf16;
  float scale, softcap;
  // What a right kernel's rounding may do: to a weight, relatively; to the derivative of the cap;
  // and to a weight's gradient.
  float weight_error, derivative_error, gradient_error;
  bool causal, packed;
};

// The output that a line is a row of. It is a weighted sum of the rows of V, K, Q or O's gradient.
enum LineKind : int { kOutputLine, kQueryGradientLine, kKeyGradientLine, kValueGradientLine };

// One query of a query head, with the keys that it may see. Or one key of a KV head, with the
// queries that may see it, which are then gone through for each head of the group.
struct Line {
  i64 sequence;
  i64 head;
  i64 token;
  Interval others;
};

// One element of a line.
struct LineElement {
  i64 line;
  i64 column;
};

}  // namespace tilesmith::device
