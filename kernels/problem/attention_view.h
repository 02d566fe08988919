// An attention problem with its defaults spelled out.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/problem/expression.h"
#include "kernels/problem/tensor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// The side of a block mask's block.
inline constexpr int kMaskBlock = 128;

// A tensor [batch, heads, tokens, size] whose last axis is contiguous. Strides count elements.
// Packed sequences are one batch, and a paged cache's batch and tokens are its pages and page size.
struct HeadsTensor {
  Expr batch;
  Expr heads;
  Expr tokens;
  Expr size;
  Expr batch_stride;
  Expr head_stride;
  Expr token_stride;
};

// The sizes and operands of attention whose sizes have been checked. A ranged seq_kv is symbolic.
struct AttentionView {
  explicit AttentionView(const v1::Problem& problem);

  // In launch order: those of the pass, then whichever it has of query_offsets, key_offsets,
  // key_lengths, page_table, block_mask, partial_masks, bias and alibi_slopes.
  std::vector<Tensor> Operands() const;

  int64_t group() const { return heads_q / heads_kv; }

  const v1::Attention& attention;
  int64_t batch;
  int64_t heads_q;
  int64_t heads_kv;
  int64_t seq_q;
  Expr seq_kv;
  int head_dim;
  int value_dim;
  // Also where pages or a range imply them.
  bool has_key_lengths;
  HeadsTensor q;
  HeadsTensor k;
  HeadsTensor v;
  HeadsTensor o;
  std::optional<HeadsTensor> bias;
};

}  // namespace tilesmith
