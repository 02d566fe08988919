#include "kernels/problem/attention_view.h"

#include <string_view>

#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using Role = Tensor::Role;
using v1::Attention;

// Fills in the strides. One that is given for an axis of length 1 means nothing, and is ignored.
HeadsTensor Lay(HeadsTensor tensor, const Attention::Layout& layout, bool heads_inside) {
  // The stride that steps over the axes that have been laid.
  Expr reach = tensor.size;
  const auto lay = [&reach](const Expr& count, bool given, int64_t value) {
    given &= !count.Is(1);
    const Expr stride = given ? value : reach;
    reach = given ? Max(reach, count * stride) : count * stride;
    return stride;
  };
  const auto lay_heads = [&] {
    tensor.head_stride = lay(tensor.heads, layout.has_head_stride(), layout.head_stride());
  };
  if (heads_inside) lay_heads();
  tensor.token_stride = lay(tensor.tokens, layout.has_token_stride(), layout.token_stride());
  if (!heads_inside) lay_heads();
  tensor.batch_stride = lay(tensor.batch, layout.has_batch_stride(), layout.batch_stride());
  return tensor;
}

}  // namespace

AttentionView::AttentionView(const v1::Problem& problem)
    : attention(problem.attention()),
      batch(attention.batch()),
      heads_q(attention.heads_q()),
      heads_kv(attention.heads_kv() > 0 ? attention.heads_kv() : heads_q),
      seq_q(attention.seq_q()),
      seq_kv(problem.has_range()
                 ? Expr::LaunchSize(TimedSize(problem), LargestSize(problem.range()))
                 : attention.seq_kv()),
      head_dim(static_cast<int>(attention.head_dim())),
      value_dim(attention.value_dim() > 0 ? static_cast<int>(attention.value_dim()) : head_dim),
      has_key_lengths(attention.key_lengths() || attention.has_paging() || problem.has_range()) {
  const auto shape = [](const Expr& outer, int64_t heads, const Expr& tokens, const Expr& size) {
    return HeadsTensor{outer, heads, tokens, size, 0, 0, 0};
  };
  const bool packed = attention.has_packed();
  q = shape(packed ? 1 : batch, heads_q, packed ? attention.packed().query_tokens() : seq_q,
            head_dim);
  k = shape(q.batch, heads_kv, packed ? attention.packed().key_tokens() : seq_kv, head_dim);
  if (attention.has_paging()) {
    const Attention::Paging& paging = attention.paging();
    k.batch = paging.pages() > 0 ? paging.pages() : CeilDiv(seq_kv, paging.page_size()) * batch;
    k.tokens = paging.page_size();
  }
  o = Lay(shape(q.batch, heads_q, q.tokens, value_dim), attention.o(), packed);
  v = Lay(shape(k.batch, heads_kv, k.tokens, value_dim), attention.v(), packed);
  q = Lay(q, attention.q(), packed);
  k = Lay(k, attention.k(), packed);
  if (attention.has_bias()) {
    bias = Lay(shape(batch, heads_q, seq_q, seq_kv), attention.bias(), packed);
  }
}

std::vector<Tensor> AttentionView::Operands() const {
  std::vector<Tensor> operands;
  const auto add = [&](std::string_view name, Role role, const HeadsTensor& tensor) {
    operands.push_back({.name = name,
                        .role = role,
                        .dtype = attention.dtype(),
                        .batch = tensor.batch,
                        .rows = tensor.tokens,
                        .columns = tensor.size,
                        .row_stride = tensor.token_stride,
                        .batch_stride = tensor.batch_stride,
                        .heads = tensor.heads,
                        .head_stride = tensor.head_stride});
  };
  const auto add_indices = [&](std::string_view name, const Expr& rows, const Expr& columns) {
    operands.push_back(Tensor::Packed(name, Role::kIndices, v1::INT32, 1, rows, columns));
  };
  const bool backward = attention.pass() == Attention::BACKWARD;
  const Role result = backward ? Role::kInput : Role::kOutput;
  add("q", Role::kInput, q);
  add("k", Role::kInput, k);
  add("v", Role::kInput, v);
  add("o", result, o);
  if (backward || attention.log_sum_exp()) {
    add("lse", result, Lay({q.batch, heads_q, q.tokens, 1, 0, 0, 0}, {}, false));
    operands.back().dtype = v1::FP32;
  }
  if (backward) {
    add("o_gradient", Role::kInput, o);
    add("q_gradient", Role::kOutput, q);
    add("k_gradient", Role::kOutput, k);
    add("v_gradient", Role::kOutput, v);
  }
  if (attention.has_packed()) {
    add_indices("query_offsets", 1, batch + 1);
    add_indices("key_offsets", 1, batch + 1);
  }
  if (has_key_lengths) add_indices("key_lengths", 1, batch);
  if (attention.has_paging()) {
    add_indices("page_table", batch, CeilDiv(seq_kv, attention.paging().page_size()));
  }
  if (attention.has_block_mask()) {
    const Attention::BlockMask& mask = attention.block_mask();
    const int64_t masks = (mask.per_batch() ? batch : 1) * (mask.per_head() ? heads_q : 1);
    add_indices("block_mask", Expr(masks) * CeilDiv(seq_q, kMaskBlock),
                CeilDiv(seq_kv, kMaskBlock));
    if (mask.partial_blocks() > 0) {
      add_indices("partial_masks", int64_t{mask.partial_blocks()} * kMaskBlock, kMaskBlock / 32);
    }
  }
  if (bias) add("bias", Role::kInput, *bias);
  if (attention.alibi()) {
    operands.push_back(Tensor::Packed("alibi_slopes", Role::kScale, v1::FP32, 1, 1, heads_q));
  }
  return operands;
}

}  // namespace tilesmith
