// The reference for attention. The device weighs and sums the terms of sampled rows of each output.
#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>
#include <utility>

#include "kernels/problem/attention_view.h"
#include "tuner/measure/attention_scene.h"
#include "tuner/measure/reference.h"

namespace tilesmith {
namespace {

using device::Line;
using device::LineElement;
using device::LineKind;
using device::Scene;
using device::Stretch;

constexpr int64_t kTermBytes = 24;
constexpr int64_t kTermsPerRun = 256;
constexpr int64_t kMostLines = 4096;
constexpr int64_t kMostElements = 32768;

std::vector<Stretch> StretchesOf(const AttentionView& view, const Indices& indices) {
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < view.batch; ++i) {
    Stretch stretch = {i, 0, 0, view.seq_q, view.seq_kv.typical(), 0};
    if (view.attention.has_packed()) {
      const std::vector<int32_t>& queries = indices.at("query_offsets");
      const std::vector<int32_t>& keys = indices.at("key_offsets");
      stretch = {0, queries[i], keys[i], queries[i + 1] - queries[i], keys[i + 1] - keys[i], 0};
    }
    if (view.has_key_lengths) stretch.keys = indices.at("key_lengths")[i];
    if (view.attention.causal() != v1::Attention::TOP_LEFT) {
      stretch.position = stretch.keys - stretch.queries;
    }
    stretches.push_back(stretch);
  }
  return stretches;
}

class Reference {
 public:
  Reference(Harness& harness, const v1::Problem& problem, const ReferenceInputs& inputs)
      : harness_(harness),
        problem_(problem),
        view_(problem),
        inputs_(inputs),
        stretches_(StretchesOf(view_, inputs.indices)),
        rounding_(view_.attention.dtype() == v1::FP16 ? 0x1p-11 : 0x1p-8) {
    DescribeScene();
    BoundErrors();
  }

  absl::Status Upload() {
    ASSIGN_OR_RETURN(device_stretches_, harness_.Upload(stretches_));
    scene_.stretches = reinterpret_cast<const Stretch*>(device_stretches_.get());
    ASSIGN_OR_RETURN(device_scene_, harness_.Upload(std::vector{scene_}));
    return absl::OkStatus();
  }

  absl::Status Attend() {
    RETURN_IF_ERROR(harness_.Run("Attend",
                                 view_.q.batch.typical() * view_.heads_q * scene_.query_tokens,
                                 {device_scene_.get()}));
    return harness_.device().Synchronize();
  }

  // Appends the expectations of one output, and after those of O any of the log-sum-exp.
  absl::Status Expect(LineKind kind, const HeadsTensor& output, Expectations& all) {
    const bool of_key = kind >= device::kKeyGradientLine;
    const std::vector<Line> lines = SampleLines(of_key);
    const int64_t width = WidthOf(lines, of_key);
    const std::vector<LineElement> elements =
        SampleElements(std::ssize(lines), output.size.typical());
    ASSIGN_OR_RETURN(const std::vector<double> totals, Sum(kind, lines, width, elements));

    const v1::DataType type = view_.attention.dtype();
    // The least weights underflow in fp16.
    const double least = kind == device::kOutputLine ? 0x1p-23 : 0x1p-21;
    const double underflow = (type == v1::FP16 ? least : 0x1p-100) * std::sqrt(width);
    const double summation = SummationBound(problem_, width) / scene_.weight_error;
    std::vector<Expectation> values;
    std::vector<Expectation> log_sums;
    for (size_t i = 0; i < elements.size(); ++i) {
      const Line& line = lines[elements[i].line];
      const Stretch& stretch = stretches_[line.sequence];
      const int64_t token = line.token + (of_key ? stretch.key_start : stretch.query_start);
      const double total = totals[3 * i + 2];
      const double divisor = kind == device::kOutputLine && total > 0 ? total : 1;
      const double value = totals[3 * i] / divisor;
      // An error of the divisor, or of all weights alike, scales the whole value.
      const double bound = RoundingBound(type, value) + log_sum_error_ * std::abs(value) +
                           (1 + summation) * std::sqrt(totals[3 * i + 1]) / divisor + underflow;
      values.push_back({stretch.batch * output.batch_stride.typical() +
                            line.head * output.head_stride.typical() +
                            token * output.token_stride.typical() + elements[i].column,
                        value, bound});
      if (view_.attention.log_sum_exp() && (i == 0 || elements[i - 1].line != elements[i].line)) {
        log_sums.push_back(
            {(stretch.batch * view_.heads_q + line.head) * scene_.query_tokens + token,
             std::log(total), log_sum_error_});
      }
    }
    all.push_back(std::move(values));
    if (view_.attention.log_sum_exp()) all.push_back(std::move(log_sums));
    return absl::OkStatus();
  }

 private:
  template <typename Value>
  Value* Operand(std::string_view name) const {
    const auto found = inputs_.operands.find(name);
    return found == inputs_.operands.end() ? nullptr : static_cast<Value*>(found->second);
  }

  void DescribeScene() {
    const v1::Attention& attention = view_.attention;
    const auto rows = [this](std::string_view name, const HeadsTensor& tensor) {
      return device::Rows{Operand<device::u16>(name), tensor.batch_stride.typical(),
                          tensor.head_stride.typical(), tensor.token_stride.typical()};
    };
    scene_.q = rows("q", view_.q);
    scene_.k = rows("k", view_.k);
    scene_.v = rows("v", view_.v);
    scene_.o = rows("o", view_.o);
    scene_.o_gradient = rows("o_gradient", view_.o);
    scene_.bias = rows("bias", view_.bias.value_or(HeadsTensor{}));
    scene_.lse = Operand<float>("lse");
    scene_.page_table = Operand<int>("page_table");
    scene_.block_mask = Operand<int>("block_mask");
    scene_.partial_masks = Operand<device::u32>("partial_masks");
    scene_.slopes = Operand<float>("alibi_slopes");
    scene_.sequences = view_.batch;
    scene_.query_tokens = view_.q.tokens.typical();
    scene_.window = attention.window();
    scene_.document = attention.document();
    scene_.page_size = attention.paging().page_size();
    scene_.table_columns = CeilDiv(view_.seq_kv.typical(), std::max(scene_.page_size, 1));
    scene_.mask_batches = attention.block_mask().per_batch() ? view_.batch : 1;
    scene_.mask_heads = attention.block_mask().per_head() ? view_.heads_q : 1;
    scene_.mask_rows = CeilDiv(view_.seq_q, kMaskBlock);
    scene_.mask_columns = CeilDiv(view_.seq_kv.typical(), kMaskBlock);
    scene_.heads_q = static_cast<int>(view_.heads_q);
    scene_.group = static_cast<int>(view_.group());
    scene_.head_dim = view_.head_dim;
    scene_.value_dim = view_.value_dim;
    scene_.type = static_cast<device::Type>(attention.dtype());
    scene_.scale = inputs_.scalars[0];
    scene_.softcap = attention.softcap() ? inputs_.scalars[1] : 0;
    scene_.causal = attention.causal() != v1::Attention::NOT_CAUSAL;
    scene_.packed = attention.has_packed();
  }

  // Inputs lie evenly in [-1, 1], so a product's terms have squares of 1/9 on average.
  void BoundErrors() {
    const auto product_error = [this](int size) {
      return SummationBound(problem_, size) * std::sqrt(size) / 3;
    };
    // The hardware's tanh errs by 2^-11 of its value, and a score is rounded a few times in fp32.
    const double score_error = scene_.scale * product_error(view_.head_dim) +
                               0x1p-11 * scene_.softcap +
                               0x1p-22 * (view_.attention.alibi() ? kMostPenalty : 32);
    // A weight is rounded to 16 bits, and going backward so is its gradient. The errors of many
    // weights add up at random, and the bound leaves room for seven standard deviations.
    const bool backward = view_.attention.pass() == v1::Attention::BACKWARD;
    scene_.weight_error = static_cast<float>((backward ? 2.25 : 1.5) * rounding_ + score_error);
    scene_.derivative_error = scene_.softcap != 0 ? 0x1p-10F : 0;
    scene_.gradient_error = static_cast<float>(2 * product_error(view_.value_dim));
    log_sum_error_ = rounding_ / 2 + score_error;
  }

  Line LineAt(bool of_key, int64_t sequence, int64_t head, int64_t token) const {
    const Stretch& stretch = stretches_[sequence];
    // The first query for which `holds` of its keys is false.
    const auto first_not = [&](auto holds) -> int64_t {
      const auto queries = std::views::iota(0, static_cast<int>(stretch.queries));
      return std::ranges::partition_point(
                 queries, [&](int query) { return holds(scene_.KeysOf(stretch, query)); }) -
             queries.begin();
    };
    device::Interval others = scene_.KeysOf(stretch, token);
    if (of_key) {
      others = {first_not([&](device::Interval keys) { return keys.end <= token; }),
                first_not([&](device::Interval keys) { return keys.begin <= token; })};
    }
    others.end = std::max(others.begin, others.end);
    return {sequence, head, token, others};
  }

  int64_t WidthOf(const std::vector<Line>& lines, bool of_key) const {
    int64_t width = 1;
    for (const Line& line : lines) {
      width = std::max<int64_t>(
          width, (line.others.end - line.others.begin) * (of_key ? view_.group() : 1));
    }
    return width;
  }

  // All rows of a small output, or else one from each of many equal parts, with the first and last
  // of sequences among them.
  std::vector<Line> SampleLines(bool of_key, int64_t most = kMostLines) const {
    const int64_t heads = of_key ? view_.heads_kv : view_.heads_q;
    const auto tokens_of = of_key ? &Stretch::keys : &Stretch::queries;
    int64_t total = 0;
    for (const Stretch& stretch : stretches_) total += heads * stretch.*tokens_of;
    const int64_t count = std::min(total, most);
    std::mt19937_64 random(total);
    std::vector<Line> lines;
    int64_t sequence = 0;
    int64_t passed = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = i * total / count;
      const int64_t index =
          begin + static_cast<int64_t>(random() % ((i + 1) * total / count - begin));
      while (index - passed >= heads * stretches_[sequence].*tokens_of) {
        passed += heads * stretches_[sequence++].*tokens_of;
      }
      const int64_t tokens = stretches_[sequence].*tokens_of;
      int64_t token = (index - passed) % tokens;
      if (count < total && i % 16 == 0) token = 0;
      if (count < total && (count - i) % 16 == 1) token = tokens - 1;
      lines.push_back(LineAt(of_key, sequence, (index - passed) / tokens, token));
    }
    const bool cpu = harness_.device().description().target().backend() == v1::CPU;
    const int64_t affordable =
        std::max<int64_t>((int64_t{1} << (cpu ? 16 : 23)) / WidthOf(lines, of_key), 4);
    return most == kMostLines && affordable < count ? SampleLines(of_key, affordable) : lines;
  }

  // Each line takes its own share of the columns.
  static std::vector<LineElement> SampleElements(int64_t lines, int64_t columns) {
    const int64_t step = CeilDiv(lines * columns, kMostElements);
    std::mt19937 random(lines);
    std::vector<LineElement> elements;
    for (int64_t line = 0; line < lines; ++line) {
      for (auto column = static_cast<int64_t>(random() % step); column < columns; column += step) {
        elements.push_back({line, column});
      }
    }
    return elements;
  }

  absl::StatusOr<std::vector<double>> Sum(LineKind kind, const std::vector<Line>& lines,
                                          int64_t width, const std::vector<LineElement>& elements) {
    const int64_t count = std::ssize(elements);
    ASSIGN_OR_RETURN(const DeviceMemory device_lines, harness_.Upload(lines));
    ASSIGN_OR_RETURN(const DeviceMemory device_elements, harness_.Upload(elements));
    ASSIGN_OR_RETURN(const DeviceMemory totals, harness_.Upload(std::vector<double>(3 * count)));
    ASSIGN_OR_RETURN(const DeviceMemory terms,
                     harness_.device().Allocate(std::ssize(lines) * width * kTermBytes));
    RETURN_IF_ERROR(harness_.Run("Weigh", std::ssize(lines) * width,
                                 {device_scene_.get(), device_lines.get(), terms.get(),
                                  static_cast<int32_t>(width), int32_t{kind}}));
    RETURN_IF_ERROR(harness_.Run("Blend", count * CeilDiv(width, kTermsPerRun),
                                 {terms.get(), device_elements.get(), totals.get(), count, width,
                                  kTermsPerRun, int32_t{scene_.type}}));
    return harness_.Download<double>(totals.get(), 3 * count);
  }

  Harness& harness_;
  const v1::Problem& problem_;
  const AttentionView view_;
  const ReferenceInputs& inputs_;
  const std::vector<Stretch> stretches_;
  // Of the 16-bit type, relatively.
  const double rounding_;
  double log_sum_error_ = 0;
  Scene scene_ = {};
  DeviceMemory device_stretches_;
  DeviceMemory device_scene_;
};

}  // namespace

absl::Status RunForwardPass(Harness& harness, const v1::Problem& problem,
                            const ReferenceInputs& inputs) {
  Reference reference(harness, problem, inputs);
  RETURN_IF_ERROR(reference.Upload());
  return reference.Attend();
}

absl::StatusOr<Expectations> AttentionReference(Harness& harness, const v1::Problem& problem,
                                                const ReferenceInputs& inputs) {
  Reference reference(harness, problem, inputs);
  RETURN_IF_ERROR(reference.Upload());
  const AttentionView view(problem);
  Expectations all;
  if (view.attention.pass() == v1::Attention::FORWARD) {
    RETURN_IF_ERROR(reference.Expect(device::kOutputLine, view.o, all));
  } else {
    RETURN_IF_ERROR(reference.Expect(device::kQueryGradientLine, view.q, all));
    RETURN_IF_ERROR(reference.Expect(device::kKeyGradientLine, view.k, all));
    RETURN_IF_ERROR(reference.Expect(device::kValueGradientLine, view.v, all));
  }
  return all;
}

}  // namespace tilesmith
