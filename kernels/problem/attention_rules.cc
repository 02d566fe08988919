// The checks, canonical form, key and description of attention.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>

#include "kernels/problem/attention_counts.h"
#include "kernels/problem/attention_view.h"
#include "kernels/problem/operation.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

using v1::Attention;
using Layout = Attention::Layout;
using Offsets = google::protobuf::RepeatedField<int64_t>;

constexpr int64_t kMaxHeads = 1 << 16;
constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kMaxPackedSequences = 1 << 20;
// No kernel's tile has fewer tokens.
constexpr int kLeastTile = 16;

// A tensor's field, with where the view has it.
struct LayoutField {
  std::optional<HeadsTensor> In(const AttentionView& view) const {
    return tensor == nullptr ? view.bias : view.*tensor;
  }

  std::string_view name;
  const Layout& (Attention::*read)() const;
  Layout* (Attention::*write)();
  void (Attention::*clear)();
  // Null for the bias, which only some problems have.
  HeadsTensor AttentionView::* tensor;
};

// Keys depend on the order of these two.
constexpr std::array<LayoutField, 5> kLayouts = {{
    {"q", &Attention::q, &Attention::mutable_q, &Attention::clear_q, &AttentionView::q},
    {"k", &Attention::k, &Attention::mutable_k, &Attention::clear_k, &AttentionView::k},
    {"v", &Attention::v, &Attention::mutable_v, &Attention::clear_v, &AttentionView::v},
    {"o", &Attention::o, &Attention::mutable_o, &Attention::clear_o, &AttentionView::o},
    {"bias", &Attention::bias, &Attention::mutable_bias, nullptr, nullptr},
}};

struct Axis {
  std::string_view name;
  bool (Layout::*has)() const;
  int64_t (Layout::*read)() const;
  void (Layout::*write)(int64_t);
  void (Layout::*clear)();
  Expr HeadsTensor::* count;
  Expr HeadsTensor::* stride;
};

constexpr std::array<Axis, 3> kAxes = {{
    {"batch_stride", &Layout::has_batch_stride, &Layout::batch_stride, &Layout::set_batch_stride,
     &Layout::clear_batch_stride, &HeadsTensor::batch, &HeadsTensor::batch_stride},
    {"head_stride", &Layout::has_head_stride, &Layout::head_stride, &Layout::set_head_stride,
     &Layout::clear_head_stride, &HeadsTensor::heads, &HeadsTensor::head_stride},
    {"token_stride", &Layout::has_token_stride, &Layout::token_stride, &Layout::set_token_stride,
     &Layout::clear_token_stride, &HeadsTensor::tokens, &HeadsTensor::token_stride},
}};

template <typename... Words>
absl::Status Bad(std::string_view field, const Words&... words) {
  return BadField(absl::StrCat("attention.", field), words...);
}

absl::Status CheckWithin(std::string_view field, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Bad(field, value, " is out of range; give ", least, " to ", most);
}

absl::Status CheckKind(const v1::Problem& problem) {
  const Attention& attention = problem.attention();
  RETURN_IF_ERROR(CheckKnownFields("attention", attention));
  RETURN_IF_ERROR(CheckKnownFields("attention.packed", attention.packed()));
  RETURN_IF_ERROR(CheckKnownFields("attention.paging", attention.paging()));
  RETURN_IF_ERROR(CheckKnownFields("attention.block_mask", attention.block_mask()));
  RETURN_IF_ERROR(
      CheckKnownValue("attention.dtype", attention.dtype(), DataType_IsValid(attention.dtype())));
  RETURN_IF_ERROR(CheckKnownValue("attention.pass", attention.pass(),
                                  Attention::Pass_IsValid(attention.pass())));
  RETURN_IF_ERROR(CheckKnownValue("attention.causal", attention.causal(),
                                  Attention::Causal_IsValid(attention.causal())));
  if (!Is16Bit(attention.dtype())) {
    return Bad("dtype", DataTypeName(attention.dtype()),
               " is no type of attention; use fp16 or bf16");
  }
  if (problem.has_range() && problem.range().size() != "seq_kv") {
    return BadField("range.size", "attention has no such range; use seq_kv");
  }
  if (problem.numerics().batch_invariant()) {
    return BadField("numerics.batch_invariant", "no attention promises that; leave it out");
  }
  return absl::OkStatus();
}

// The longest step of offsets that rise from 0.
absl::StatusOr<int64_t> LongestStep(std::string_view field, const Offsets& offsets) {
  if (offsets.empty() || offsets[0] != 0) {
    return Bad(field, "they do not start with 0; give each sequence's start, then the last's end");
  }
  int64_t longest = 0;
  for (int i = 1; i < offsets.size(); ++i) {
    if (offsets[i] < offsets[i - 1]) {
      return Bad(field, "they fall from ", offsets[i - 1], " to ", offsets[i], " at position ", i,
                 "; give offsets, not lengths");
    }
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  }
  return longest;
}

absl::Status ApplyOffsets(Attention& attention) {
  Attention::Packed& packed = *attention.mutable_packed();
  const Offsets& queries = packed.query_offsets();
  const Offsets& keys = packed.key_offsets().empty() ? queries : packed.key_offsets();
  if (keys.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t seq_q, LongestStep("packed.query_offsets", queries));
  ASSIGN_OR_RETURN(const int64_t seq_kv, LongestStep("packed.key_offsets", keys));
  if (keys.size() != queries.size()) {
    return Bad("packed.key_offsets", "there are ", keys.size(), "; give ", queries.size(),
               ", as for the queries");
  }
  attention.set_batch(queries.size() - 1);
  attention.set_seq_q(seq_q);
  attention.set_seq_kv(seq_kv);
  packed.set_query_tokens(*queries.rbegin());
  packed.set_key_tokens(*keys.rbegin());
  packed.clear_query_offsets();
  packed.clear_key_offsets();
  return absl::OkStatus();
}

absl::Status CheckSizes(const Attention& attention) {
  RETURN_IF_ERROR(CheckWithin("batch", attention.batch(), 0,
                              attention.has_packed() ? kMaxPackedSequences : kMaxLength));
  RETURN_IF_ERROR(CheckWithin("heads_q", attention.heads_q(), 1, kMaxHeads));
  RETURN_IF_ERROR(CheckWithin("heads_kv", attention.heads_kv(), 0, kMaxHeads));
  if (attention.heads_kv() > 0 && attention.heads_q() % attention.heads_kv() != 0) {
    return Bad("heads_q", attention.heads_q(), " is no multiple of heads_kv, ",
               attention.heads_kv(), "; give each KV head as many query heads");
  }
  RETURN_IF_ERROR(CheckWithin("seq_q", attention.seq_q(), 0, kMaxLength));
  RETURN_IF_ERROR(CheckWithin("seq_kv", attention.seq_kv(), 0, kMaxLength));
  RETURN_IF_ERROR(CheckWithin("window", attention.window(), 0, INT64_MAX));
  RETURN_IF_ERROR(CheckWithin("document", attention.document(), 0, INT64_MAX));
  const int64_t value_dim = attention.value_dim() != 0 ? attention.value_dim() : kMaxHeadSize;
  for (const auto& [field, size] :
       {std::pair{"head_dim", attention.head_dim()}, {"value_dim", value_dim}}) {
    if (size >= 8 && size <= kMaxHeadSize && size % 8 == 0) continue;
    return Bad(field, size, " is no head size; give a multiple of 8, from 8 to ", kMaxHeadSize);
  }
  return absl::OkStatus();
}

absl::Status CheckCombinations(const v1::Problem& problem) {
  const Attention& attention = problem.attention();
  if (attention.window() > 0 && attention.causal() == Attention::NOT_CAUSAL) {
    return Bad("window", "only a causal mask has one; set causal too");
  }
  if (attention.document() > 0 && !problem.has_range() && attention.seq_q() != attention.seq_kv()) {
    return Bad("document", "it needs equal lengths; make seq_q and seq_kv equal, or use packed");
  }
  // Each of these takes the lengths from somewhere else.
  std::string_view cache = attention.key_lengths() ? "key_lengths" : "";
  if (attention.has_paging()) cache = "paging";
  if (problem.has_range()) cache = "a range";
  std::string_view pieces = attention.document() > 0 ? "document" : "";
  if (attention.has_packed()) {
    if (!pieces.empty()) return Bad("document", "it does not go with packed; leave one out");
    pieces = "packed";
    if (attention.has_bias()) return Bad("bias", "it does not go with packed; leave one out");
  }
  const std::string_view other = attention.has_block_mask() ? "block_mask" : cache;
  if (!pieces.empty() && !other.empty()) {
    return Bad(pieces, "it does not go with ", other, "; leave one out");
  }
  if (attention.pass() == Attention::BACKWARD && !cache.empty()) {
    return Bad("pass", "backward does not go with ", cache, "; use packed sequences");
  }
  return absl::OkStatus();
}

// Checks the tokens of all packed sequences, and returns the longest that one of them can be.
absl::StatusOr<int64_t> LongestPacked(std::string_view field, int64_t total, int64_t batch,
                                      int64_t longest) {
  const int64_t most = std::min(batch * longest, kMaxLength);
  RETURN_IF_ERROR(CheckWithin(field, total, std::min<int64_t>(most, 1), most));
  return std::min(longest, total);
}

absl::Status CanonicalizeParts(Attention& attention) {
  if (attention.has_packed()) {
    ASSIGN_OR_RETURN(const int64_t seq_q,
                     LongestPacked("packed.query_tokens", attention.packed().query_tokens(),
                                   attention.batch(), attention.seq_q()));
    ASSIGN_OR_RETURN(const int64_t seq_kv,
                     LongestPacked("packed.key_tokens", attention.packed().key_tokens(),
                                   attention.batch(), attention.seq_kv()));
    attention.set_seq_q(seq_q);
    attention.set_seq_kv(seq_kv);
  }
  if (attention.has_paging()) {
    const int32_t size = attention.paging().page_size();
    if (size < kLeastTile || size > kMaxLength || !std::has_single_bit<uint32_t>(size)) {
      return Bad("paging.page_size", size, " is no page size; give a power of two, from 16");
    }
    RETURN_IF_ERROR(CheckWithin("paging.pages", attention.paging().pages(), 0, kMaxSize));
    if (attention.paging().pages() == attention.batch() * CeilDiv(attention.seq_kv(), size)) {
      attention.mutable_paging()->clear_pages();
    }
  }
  if (attention.has_block_mask()) {
    Attention::BlockMask& mask = *attention.mutable_block_mask();
    RETURN_IF_ERROR(CheckWithin("block_mask.percent_kept", mask.percent_kept(), 0, 100));
    RETURN_IF_ERROR(CheckWithin("block_mask.partial_blocks", mask.partial_blocks(), 0, 1 << 20));
    if (mask.percent_kept() == 0) mask.set_percent_kept(100);
    if (mask.percent_kept() > 10) mask.set_percent_kept((mask.percent_kept() + 2) / 5 * 5);
    if (attention.batch() == 1) mask.clear_per_batch();
    if (attention.heads_q() == 1) mask.clear_per_head();
  }
  return absl::OkStatus();
}

// Drops the masks that hide nothing. All parts of a range keep the same ones.
void SimplifyMasks(v1::Problem& problem) {
  Attention& attention = *problem.mutable_attention();
  if (attention.document() >= attention.seq_q()) attention.clear_document();
  const bool top_left = attention.causal() == Attention::TOP_LEFT;
  int64_t farthest = problem.has_range() ? kMaxLength : attention.seq_kv();
  if (top_left) farthest = attention.seq_q();
  if (attention.document() > 0) farthest = attention.document();
  if (attention.window() >= farthest) attention.clear_window();
  const bool fixed = !attention.has_packed() && !AttentionView(problem).has_key_lengths;
  if (top_left && fixed && attention.seq_q() == attention.seq_kv()) {
    attention.set_causal(Attention::BOTTOM_RIGHT);
  }
  if (attention.causal() == Attention::BOTTOM_RIGHT && attention.seq_q() <= 1 &&
      attention.window() == 0) {
    attention.clear_causal();
  }
}

// Kernels hold these in ints. A plan checks those of an open range at launch.
absl::Status CheckCounts(const AttentionView& view, bool open_range) {
  const Attention& attention = view.attention;
  const int64_t document = attention.document();
  const Expr heads =
      Expr(view.batch) * view.heads_q * (document > 0 ? CeilDiv(view.seq_q, document) : 1);
  const auto tiles = [&](const Expr& length) {
    return heads * Max(CeilDiv(document > 0 ? document : length, kLeastTile), 1);
  };
  const auto fits = [open_range](const Expr& count) {
    return (open_range ? count.typical() : count.largest()) <= kMaxSize;
  };
  if (!fits(tiles(view.seq_q)) || !fits(view.q.batch * view.heads_q * view.q.tokens) ||
      !fits(view.k.batch) ||
      (attention.pass() == Attention::BACKWARD && !fits(tiles(view.seq_kv)))) {
    return BadField("attention", "its queries, tiles or pages number more than ", kMaxSize,
                    "; use a smaller batch or fewer heads");
  }
  for (const Tensor& operand : view.Operands()) {
    if (operand.role == Tensor::Role::kIndices ? !fits(operand.Elements())
                                               : operand.SpanBytes().typical() > kMaxSpanBytes) {
      return BadField("attention", "the size of its ", operand.name,
                      " overflows; use smaller sizes");
    }
  }
  return absl::OkStatus();
}

// Each axis must step over those with shorter strides.
absl::Status CheckNoOverlap(std::string_view name, const HeadsTensor& tensor) {
  std::array<Axis, 3> axes = kAxes;
  std::ranges::sort(axes, {}, [&](const Axis& axis) { return (tensor.*axis.stride).largest(); });
  if ((tensor.batch * tensor.tokens).Is(0)) return absl::OkStatus();
  Expr span = tensor.size;
  for (const Axis& axis : axes) {
    const Expr& stride = tensor.*axis.stride;
    if ((tensor.*axis.count).Is(1)) continue;
    if (stride.largest() < span.largest() || !stride.IsMultipleOf(8)) {
      return Bad(absl::StrCat(name, ".", axis.name), stride.typical(),
                 " makes rows overlap or misaligns them; give a multiple of 8 from ",
                 span.largest());
    }
    span = span + stride * ((tensor.*axis.count).largest() - 1);
  }
  return absl::OkStatus();
}

// Checks one tensor's strides, and leaves out those that equal their defaults.
absl::Status CanonicalizeLayout(const LayoutField& field, v1::Problem& problem) {
  Attention& attention = *problem.mutable_attention();
  const bool is_bias = field.tensor == nullptr;
  if ((attention.*field.read)().ByteSizeLong() > 0) {
    Layout& layout = *(attention.*field.write)();
    RETURN_IF_ERROR(CheckKnownFields(absl::StrCat("attention.", field.name), layout));
    for (const Axis& axis : kAxes) {
      RETURN_IF_ERROR(CheckWithin(absl::StrCat(field.name, ".", axis.name), (layout.*axis.read)(),
                                  0, kMaxStride));
    }
    const auto lay = [&] { return field.In(AttentionView(problem)).value_or(HeadsTensor{}); };
    if (!is_bias) RETURN_IF_ERROR(CheckNoOverlap(field.name, lay()));
    for (const Axis& axis : kAxes) {
      if (!(layout.*axis.has)()) continue;
      const int64_t given = (layout.*axis.read)();
      (layout.*axis.clear)();
      const HeadsTensor tensor = lay();
      if (!(tensor.*axis.count).Is(1) && !(tensor.*axis.stride).Is(given)) {
        (layout.*axis.write)(given);
      }
    }
  }
  if (!is_bias && (attention.*field.read)().ByteSizeLong() == 0) (attention.*field.clear)();
  return absl::OkStatus();
}

absl::uint128 WideFlops(const v1::Problem& problem, absl::uint128 AttentionCounts::* pairs) {
  const AttentionView view(problem);
  return CountAttention(view).*pairs * view.heads_q *
         FlopsPerPair(view.head_dim, view.value_dim, view.attention.pass() == Attention::BACKWARD);
}

absl::Status CanonicalizeAttention(v1::Problem& problem) {
  Attention& attention = *problem.mutable_attention();
  RETURN_IF_ERROR(CheckKind(problem));
  if (problem.has_range()) attention.clear_seq_kv();
  if (attention.has_packed()) RETURN_IF_ERROR(ApplyOffsets(attention));
  RETURN_IF_ERROR(CheckSizes(attention));
  RETURN_IF_ERROR(CheckCombinations(problem));
  RETURN_IF_ERROR(CanonicalizeParts(attention));
  SimplifyMasks(problem);
  for (const LayoutField& field : kLayouts) RETURN_IF_ERROR(CanonicalizeLayout(field, problem));
  RETURN_IF_ERROR(
      CheckCounts(AttentionView(problem), problem.has_range() && !problem.range().has_max()));
  if (WideFlops(problem, &AttentionCounts::pairs) > std::numeric_limits<int64_t>::max()) {
    return BadField("attention",
                    "the FLOP count of these sizes overflows 64 bits; use smaller ones");
  }

  const bool backward = attention.pass() == Attention::BACKWARD;
  if (attention.heads_kv() == attention.heads_q()) attention.clear_heads_kv();
  if (attention.value_dim() == attention.head_dim()) attention.clear_value_dim();
  if (attention.has_paging() || problem.has_range()) attention.clear_key_lengths();
  if (backward) attention.clear_log_sum_exp();
  const bool any_order = backward && problem.numerics().allow_nondeterminism();
  problem.clear_numerics();
  if (any_order) problem.mutable_numerics()->set_allow_nondeterminism(true);
  return absl::OkStatus();
}

void Encode(const v1::Problem& problem, bool with_sizes, KeyEncoder& encoder) {
  const Attention& attention = problem.attention();
  const Attention::BlockMask& mask = attention.block_mask();
  // Without the sizes, it only matters whether there is one.
  const auto size = [with_sizes](int64_t value) {
    return with_sizes ? value : std::min<int64_t>(value, 1);
  };
  encoder.Add(16, attention.dtype());
  encoder.Add(17, attention.pass());
  encoder.Add(18, attention.head_dim());
  encoder.Add(19, attention.value_dim());
  encoder.Add(20, attention.log_sum_exp());
  encoder.Add(21, attention.causal());
  encoder.Add(22, size(attention.window()));
  encoder.Add(23, size(attention.document()));
  encoder.Add(24, attention.has_packed());
  encoder.Add(25, attention.key_lengths());
  encoder.Add(26, attention.paging().page_size());
  encoder.Add(27, size(mask.percent_kept()));
  encoder.Add(28, attention.has_bias());
  encoder.Add(29, attention.alibi());
  encoder.Add(30, attention.softcap());
  if (!with_sizes) return;
  encoder.Add(40, attention.batch());
  encoder.Add(41, attention.heads_q());
  encoder.Add(42, attention.heads_kv());
  encoder.Add(43, attention.seq_q());
  encoder.Add(44, attention.seq_kv());
  encoder.Add(45, attention.packed().query_tokens());
  encoder.Add(46, attention.packed().key_tokens());
  encoder.Add(47, attention.paging().pages());
  encoder.Add(48, mask.per_batch());
  encoder.Add(49, mask.per_head());
  encoder.Add(50, mask.partial_blocks());
  uint8_t tag = 64;
  for (const LayoutField& field : kLayouts) {
    const Layout& layout = (attention.*field.read)();
    for (const Axis& axis : kAxes) {
      encoder.Add(tag++, (layout.*axis.has)() ? (layout.*axis.read)() + 1 : 0);
    }
  }
}

uint64_t LeastAttentionBytes(const v1::Problem& problem) {
  const AttentionView view(problem);
  const AttentionCounts counts = CountAttention(view);
  absl::uint128 bytes = 0;
  for (const Tensor& operand : view.Operands()) {
    absl::uint128 elements = operand.Elements().typical();
    if (operand.name == "k" || operand.name == "v") {
      elements = std::min(elements, counts.seen_keys * view.heads_kv * operand.columns.typical());
    } else if (operand.name == "bias") {
      elements = std::min(elements, counts.seen_pairs * view.heads_q);
    }
    bytes += elements * ElementBytes(operand.dtype);
  }
  return absl::Uint128Low64(bytes);
}

std::string DescribeAttention(const v1::Problem& problem) {
  const Attention& attention = problem.attention();
  std::string text = absl::StrCat(
      attention.batch(), "x", attention.heads_q(), "x", attention.seq_q(), "x",
      problem.has_range() ? DescribeRange(problem.range()) : absl::StrCat(attention.seq_kv()), "x",
      attention.head_dim(), " ", DataTypeName(attention.dtype()));
  const auto flag = [&](bool shown, std::string_view word) {
    if (shown) absl::StrAppend(&text, " ", word);
  };
  const auto size = [&](std::string_view name, int64_t value) {
    if (value != 0) absl::StrAppend(&text, " ", name, "=", value);
  };
  size("heads_kv", attention.heads_kv());
  size("value_dim", attention.value_dim());
  flag(attention.pass() == Attention::BACKWARD, "backward");
  flag(attention.causal() == Attention::BOTTOM_RIGHT, "causal");
  flag(attention.causal() == Attention::TOP_LEFT, "causal=top_left");
  size("window", attention.window());
  size("document", attention.document());
  size("query_tokens", attention.packed().query_tokens());
  size("key_tokens", attention.packed().key_tokens());
  flag(attention.key_lengths(), "key_lengths");
  size("page_size", attention.paging().page_size());
  size("pages", attention.paging().pages());
  size("percent_kept", attention.block_mask().percent_kept());
  flag(attention.block_mask().per_batch(), "per_batch");
  flag(attention.block_mask().per_head(), "per_head");
  size("partial_blocks", attention.block_mask().partial_blocks());
  flag(attention.has_bias(), "+bias");
  flag(attention.alibi(), "alibi");
  flag(attention.softcap(), "softcap");
  flag(attention.log_sum_exp(), "lse");
  for (const LayoutField& field : kLayouts) {
    const Layout& layout = (attention.*field.read)();
    for (const Axis& axis : kAxes) {
      if (!(layout.*axis.has)()) continue;
      absl::StrAppend(&text, " ", field.name, "_", axis.name, "=", (layout.*axis.read)());
    }
  }
  return text;
}

// The strides are spelled out, since the defaults of one fixed key are not those of a range.
void SetRangedSize(v1::Problem& problem, int64_t size) {
  problem.mutable_range()->set_min(size);
  problem.mutable_range()->set_max(size);
  const AttentionView view(problem);
  Attention& attention = *problem.mutable_attention();
  for (const LayoutField& field : kLayouts) {
    const std::optional<HeadsTensor> tensor = field.In(view);
    if (!tensor) continue;
    for (const Axis& axis : kAxes) {
      ((attention.*field.write)()->*axis.write)(((*tensor).*axis.stride).typical());
    }
  }
  attention.set_seq_kv(size);
  attention.set_key_lengths(true);
}

// Which kernel wins changes slowly with the keys.
constexpr std::array<int64_t, 3> kIntervalEnds = {256, 1024, 4096};

}  // namespace

const OperationRules kAttentionRules = {
    .name = "attention",
    .canonicalize = CanonicalizeAttention,
    .encode = Encode,
    .sizes = [](const v1::Problem& problem) -> std::vector<int64_t> {
      const AttentionView view(problem);
      return {view.batch * view.heads_kv,
              view.group(),
              view.seq_q,
              view.seq_kv.typical(),
              view.attention.window(),
              view.attention.document()};
    },
    .operands = [](const v1::Problem& problem) { return AttentionView(problem).Operands(); },
    .scalars = [](const v1::Problem& problem) -> std::vector<std::string> {
      if (problem.attention().softcap()) return {"scale", "softcap"};
      return {"scale"};
    },
    .dense_flops =
        [](const v1::Problem& problem) {
          return absl::Uint128Low64(WideFlops(problem, &AttentionCounts::pairs));
        },
    .describe = DescribeAttention,
    .set_ranged_size = SetRangedSize,
    .interval_ends = kIntervalEnds,
    .useful_flops =
        [](const v1::Problem& problem) {
          return absl::Uint128Low64(WideFlops(problem, &AttentionCounts::seen_pairs));
        },
    .least_bytes = LeastAttentionBytes,
};

}  // namespace tilesmith
