#include "kernels/attention/arguments.h"

#include <algorithm>
#include <bit>

#include "kernels/family/source_text.h"

namespace tilesmith::attention {
namespace {

static_assert(kBlockSide == kMaskBlock);

// Lengths stay below this, so that sums of a few of them fit an int.
constexpr int kNoWindow = 1 << 29;

Lengths LengthsOf(const AttentionView& view) {
  if (view.attention.document() > 0) return kDocuments;
  if (view.attention.has_packed()) return kPacked;
  return view.has_key_lengths ? kKeyLengths : kFixed;
}

int WindowOf(const AttentionView& view) {
  const int64_t window = view.attention.window();
  return static_cast<int>(window > 0 ? std::min<int64_t>(window, kNoWindow) : kNoWindow);
}

}  // namespace

Traits TraitsOf(const AttentionView& view) {
  const v1::Attention& attention = view.attention;
  return {.dtype = attention.dtype(),
          .head_dim = view.head_dim,
          .value_dim = view.value_dim,
          .causal = attention.causal() != v1::Attention::NOT_CAUSAL ? 1 : 0,
          .lengths = LengthsOf(view),
          .paged = attention.has_paging() ? 1 : 0,
          .block_mask = attention.has_block_mask() ? 1 : 0,
          .bias = attention.has_bias() ? 1 : 0,
          .alibi = attention.alibi() ? 1 : 0,
          .softcap = attention.softcap() ? 1 : 0};
}

std::string Definitions(const AttentionView& view) {
  return absl::StrCat(
      "#include \"kernels/attention/sequence.h\"\n"
      "using namespace tilesmith::attention;\n"
      "using namespace tilesmith::device;\n"
      "constexpr Traits kTraits = ",
      Initializer(TraitsOf(view)), ";\nconstexpr Type kType = Type(kTraits.dtype);\n");
}

Extent::Extent(const AttentionView& view)
    : sequences(view.batch), seq_q(view.seq_q), seq_kv(view.seq_kv) {
  if (view.attention.document() == 0) return;
  sequences *= CeilDiv(view.seq_q, view.attention.document());
  seq_kv = seq_q = view.attention.document();
}

Sequence TypicalSequence(const AttentionView& view) {
  const Extent extent(view);
  int64_t queries = extent.seq_q;
  int64_t keys = extent.seq_kv.typical();
  if (view.attention.has_packed()) {
    queries = CeilDiv(view.q.tokens.typical(), view.batch);
    keys = CeilDiv(view.k.tokens.typical(), view.batch);
  }
  const bool top_left = view.attention.causal() == v1::Attention::TOP_LEFT;
  return {.queries = static_cast<int>(queries),
          .keys = static_cast<int>(keys),
          .shift = top_left ? 0 : static_cast<int>(keys - queries),
          .window = WindowOf(view)};
}

void AppendHeads(KernelBuilder& kernel, const v1::Address& address, const HeadsTensor& tensor) {
  kernel.Pointer(address);
  kernel.Int64(tensor.batch_stride).Int64(tensor.head_stride).Int64(tensor.token_stride);
}

void AppendArguments(KernelBuilder& kernel, const PlanBuilder& plan, const AttentionView& view) {
  const v1::Attention& attention = view.attention;
  AppendHeads(kernel, plan.Operand("q"), view.q);
  AppendHeads(kernel, plan.Operand("k"), view.k);
  AppendHeads(kernel, plan.Operand("v"), view.v);
  AppendHeads(kernel, plan.Operand("o"), view.o);
  AppendHeads(kernel, plan.Operand("bias"), view.bias.value_or(HeadsTensor{}));
  for (const char* name : {"lse", "query_offsets", "key_offsets", "key_lengths", "page_table",
                           "block_mask", "partial_masks", "alibi_slopes"}) {
    kernel.Pointer(plan.Operand(name));
  }
  const Extent extent(view);
  kernel.Int32(extent.sequences).Int32(extent.sequences / view.batch);
  kernel.Int32(view.heads_q).Int32(view.heads_kv).Int32(view.group());
  kernel.Int32(extent.seq_q).Int32(extent.seq_kv).Int32(view.q.tokens).Int32(WindowOf(view));
  kernel.Int32(attention.causal() == v1::Attention::TOP_LEFT ? 1 : 0);
  const uint32_t page_size = std::max(attention.paging().page_size(), 1);
  kernel.Int32(std::countr_zero(page_size)).Int32(CeilDiv(view.seq_kv, page_size));
  const Expr columns = CeilDiv(view.seq_kv, kMaskBlock);
  const Expr entries = columns * CeilDiv(view.seq_q, kMaskBlock);
  const bool per_head = attention.block_mask().per_head();
  kernel.Int32(attention.block_mask().per_batch() ? entries * (per_head ? view.heads_q : 1) : 0);
  kernel.Int32(per_head ? entries : 0).Int32(columns);
  kernel.Scalar(0).Scalar(attention.softcap() ? 1 : 0).Int32(0);
}

v1::TensorMap HeadsMap(const v1::Address& address, const HeadsTensor& tensor, int tokens,
                       int heads) {
  v1::TensorMap map;
  *map.mutable_address() = address;
  map.set_element_bytes(2);
  for (const Expr& extent : {tensor.size, tensor.tokens, tensor.heads, tensor.batch}) {
    *map.add_extents() = extent.ToProto();
  }
  // The stride of an axis of length 1 is never used, but must not be 0.
  for (const Expr& stride : {tensor.token_stride, tensor.head_stride, tensor.batch_stride}) {
    *map.add_strides_bytes() = (Max(stride, 8) * 2).ToProto();
  }
  for (const int side : {64, tokens, heads, 1}) map.add_box(side);
  map.set_swizzle_bytes(128);
  return map;
}

}  // namespace tilesmith::attention
