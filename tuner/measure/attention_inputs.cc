#include "tuner/measure/attention_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/problem/attention_counts.h"

namespace tilesmith {
namespace {

using Ints = std::vector<int32_t>;

// Stands in the page table beyond a key length. A kernel that follows it faults.
constexpr int32_t kNoPage = 1 << 28;

// Harsh ones move tokens between sequences until some are empty and others as long as can be.
Ints Offsets(int64_t count, int64_t total, int64_t longest, bool harsh, std::mt19937& random) {
  Ints lengths(count);
  for (int64_t i = 0; i < count; ++i) {
    lengths[i] = static_cast<int32_t>(TypicalLength(i, count, total, longest));
  }
  std::mt19937 order(count);
  std::ranges::shuffle(lengths, order);
  for (int64_t i = 1; harsh && i < count; ++i) {
    int32_t& from = lengths[count - i];
    int32_t& to = lengths[random() % (count - i)];
    auto moved = std::min<int64_t>(from, longest - to);
    if (i % 3 != 1) moved = static_cast<int64_t>(random() % (moved / 2 + 1));
    from -= static_cast<int32_t>(moved);
    to += static_cast<int32_t>(moved);
  }
  if (harsh) std::ranges::shuffle(lengths, order);
  Ints offsets(count + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

Ints KeyLengths(const AttentionView& view, bool harsh, std::mt19937& random) {
  const auto longest = static_cast<int32_t>(view.seq_kv.typical());
  Ints lengths(view.batch, longest);
  for (int64_t i = 0; harsh && i < view.batch; ++i) {
    const auto any = static_cast<int32_t>(random() % (longest + 1));
    const std::array<int32_t, 8> choices = {longest - any / 2, any, 0, longest, 1, any,
                                            any / 8,           any};
    lengths[i] = std::min(choices[i % choices.size()], longest);
  }
  return lengths;
}

// Sequences share pages only if the cache has too few.
Ints PageTable(const AttentionView& view, const Ints& lengths, std::mt19937& random) {
  const int64_t size = view.attention.paging().page_size();
  const int64_t columns = CeilDiv(view.seq_kv.typical(), size);
  Ints pages(view.k.batch.typical());
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  Ints table(view.batch * columns, kNoPage);
  size_t taken = 0;
  for (int64_t i = 0; i < view.batch; ++i) {
    for (int64_t j = 0; j < CeilDiv(lengths[i], size); ++j) {
      table[i * columns + j] = pages[taken++ % pages.size()];
    }
  }
  return table;
}

Ints BlockMask(const v1::Attention::BlockMask& mask, const Tensor& tensor, bool harsh,
               std::mt19937& random) {
  const int64_t columns = tensor.columns.typical();
  const int64_t percent = harsh ? std::clamp(mask.percent_kept(), 60, 80) : mask.percent_kept();
  Ints entries(tensor.Elements().typical());
  for (int64_t row = 0; row < tensor.rows.typical(); ++row) {
    if (harsh && row % 5 == 3) continue;
    const auto first = entries.begin() + row * columns;
    // Rounded so that the share holds over all rows.
    const int64_t kept =
        CeilDiv((row + 1) * columns * percent, 100) - CeilDiv(row * columns * percent, 100);
    std::generate_n(first, kept, [&] {
      const bool partial = mask.partial_blocks() > 0 && random() % (harsh ? 2 : 4) == 0;
      return partial ? 2 + static_cast<int32_t>(random() % mask.partial_blocks()) : 1;
    });
    std::shuffle(first, first + columns, random);
  }
  return entries;
}

// Some queries keep no key in any of them.
Ints PartialMasks(const Tensor& tensor, std::mt19937& random) {
  Ints words(tensor.Elements().typical());
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    if (i / tensor.columns.typical() % 16 != 7) words[i] = static_cast<int32_t>(random());
  }
  return words;
}

// How many rows are in use, in each entry of K's outermost axis.
std::vector<int64_t> RowsInUse(const AttentionView& view, const Indices& indices) {
  const Ints& lengths = indices.at("key_lengths");
  if (!view.attention.has_paging()) return {lengths.begin(), lengths.end()};
  const Ints& table = indices.at("page_table");
  const int64_t columns = std::ssize(table) / view.batch;
  std::vector<int64_t> rows(view.k.batch.typical());
  for (int64_t i = 0; i < std::ssize(table); ++i) {
    if (table[i] == kNoPage) continue;
    const int64_t left = lengths[i / columns] - i % columns * view.k.tokens.typical();
    rows[table[i]] = std::max(rows[table[i]], left);
  }
  return rows;
}

// ALiBi's own, made gentler for long sequences so that the reference's powers stay in range.
std::vector<float> Slopes(const AttentionView& view) {
  const auto farthest = static_cast<double>(std::max(view.seq_q, view.seq_kv.typical()));
  std::vector<float> slopes;
  for (int64_t head = 1; head <= view.heads_q; ++head) {
    const double exponent = -8 * static_cast<double>(head) / static_cast<double>(view.heads_q);
    slopes.push_back(
        static_cast<float>(std::exp2(exponent) * std::min(1.0, kMostPenalty / farthest)));
  }
  return slopes;
}

}  // namespace

Indices AttentionIndices(const AttentionView& view, bool harsh) {
  std::mt19937 random(view.batch + view.seq_kv.typical());
  Indices indices;
  for (const Tensor& tensor : view.Operands()) {
    if (tensor.role != Tensor::Role::kIndices) continue;
    Ints& values = indices[tensor.name];
    if (tensor.name == "query_offsets") {
      values = Offsets(view.batch, view.q.tokens.typical(), view.seq_q, harsh, random);
    } else if (tensor.name == "key_offsets") {
      values = Offsets(view.batch, view.k.tokens.typical(), view.seq_kv.typical(), harsh, random);
    } else if (tensor.name == "key_lengths") {
      values = KeyLengths(view, harsh, random);
    } else if (tensor.name == "page_table") {
      values = PageTable(view, indices.at("key_lengths"), random);
    } else if (tensor.name == "block_mask") {
      values = BlockMask(view.attention.block_mask(), tensor, harsh, random);
    } else {
      values = PartialMasks(tensor, random);
    }
  }
  return indices;
}

std::vector<float> AttentionScalars(const AttentionView& view, bool harsh) {
  // The scores' standard deviation. Where it is small every key counts, so a missing one shows.
  // Where it is large the running maximum jumps, so a wrong rescaling does.
  const float spread = harsh ? 6 : 1.25F;
  std::vector<float> scalars = {3 * spread / std::sqrt(static_cast<float>(view.head_dim))};
  if (view.attention.softcap()) scalars.push_back(harsh ? 9 : 2.5F);
  return scalars;
}

absl::Status FinishAttentionInputs(Harness& harness, const v1::Problem& problem,
                                   const ReferenceInputs& inputs) {
  const AttentionView view(problem);
  std::vector<int64_t> rows;
  if (view.has_key_lengths) rows = RowsInUse(view, inputs.indices);
  ASSIGN_OR_RETURN(const DeviceMemory limits, harness.Upload(rows));
  for (const Tensor& tensor : view.Operands()) {
    void* const data = inputs.operands.at(tensor.name);
    if (view.has_key_lengths && (tensor.name == "k" || tensor.name == "v")) {
      RETURN_IF_ERROR(harness.RunOver("Blot", tensor, data, {limits.get(), 0xFFFF}));
    } else if (tensor.name == "bias") {
      const int32_t minus_infinity = tensor.dtype == v1::FP16 ? 0xFC00 : 0xFF80;
      RETURN_IF_ERROR(
          harness.RunOver("Blot", tensor, data, {static_cast<void*>(nullptr), minus_infinity}));
    } else if (tensor.name == "alibi_slopes") {
      RETURN_IF_ERROR(
          harness.device().Copy(data, Slopes(view).data(), tensor.SpanBytes().typical()));
    }
  }
  if (view.attention.pass() == v1::Attention::BACKWARD) {
    RETURN_IF_ERROR(RunForwardPass(harness, problem, inputs));
  }
  return harness.device().Synchronize();
}

}  // namespace tilesmith
