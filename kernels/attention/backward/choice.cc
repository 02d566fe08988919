#include "kernels/attention/backward/choice.h"

#include <algorithm>

namespace tilesmith::attention::backward {
namespace {

bool Fits(const Task& task, const Shape& shape) {
  return shape.IsValid() && shape.SharedBytes() <= task.target.shared_memory_bytes() &&
         (task.traits.block_mask == 0 || kBlockSide % shape.columns == 0);
}

// A pass takes the buffers that there is room for, stages first.
std::optional<Shape> ShapeOf(const Task& task, int pass, int columns) {
  Shape shape = {.pass = pass,
                 .x_size = task.view.head_dim,
                 .y_size = task.view.value_dim,
                 .columns = columns};
  // Soft-capping needs the registers of an early start anyway. A fused pass gains nothing by it.
  const bool must = task.traits.softcap != 0 && (pass == kFused || pass == kKeys);
  for (shape.early = must || pass == kKeys ? 1 : 0; shape.early >= (must ? 1 : 0); --shape.early) {
    for (const auto& [stages, kept] : {std::pair{4, 2}, {3, 2}, {4, 1}, {3, 1}, {2, 1}}) {
      shape.stages = stages;
      shape.kept = kept;
      if (Fits(task, shape)) return shape;
    }
  }
  return std::nullopt;
}

}  // namespace

Task::Task(const v1::Problem& problem, const v1::Target& target)
    : problem(problem), target(target), view(problem), traits(TraitsOf(view)), extent(view) {}

bool Task::HasPairs() const {
  return extent.seq_q > 0 && !extent.seq_kv.Is(0) && !view.q.tokens.Is(0) && !view.k.tokens.Is(0);
}

int64_t Task::TilesPerLine(bool of_keys, int side) const {
  const int64_t tokens = (of_keys ? view.k : view.q).tokens.typical();
  if (traits.lengths == kPacked) return tokens / side + extent.sequences;
  return CeilDiv(of_keys ? extent.seq_kv.typical() : extent.seq_q, side);
}

int64_t Task::Lines(bool of_keys) const {
  return (traits.lengths == kPacked ? 1 : extent.sequences) *
         (of_keys ? view.heads_kv : view.heads_q);
}

std::vector<Shape> ShapesOf(const Task& task, const Choice& choice) {
  std::optional<Shape> keys = ShapeOf(task, choice.pass, choice.columns);
  if (!keys || choice.pass == kQueries) return {};
  if (choice.pass == kFused) {
    if (choice.query_columns != 0) return {};
    if (choice.unordered != 0 && !task.problem.numerics().allow_nondeterminism()) return {};
    keys->ping_pong = choice.ping_pong;
    return {*keys};
  }
  const std::optional<Shape> queries = ShapeOf(task, kQueries, choice.query_columns);
  if (!queries || choice.ping_pong != 0 || choice.unordered != 0) return {};
  return {*keys, *queries};
}

std::vector<Choice> KernelChoices(const Task& task) {
  // The widest steps that fit, up to `count` of them.
  const auto widths = [&](int pass, size_t count) {
    std::vector<int> found;
    for (const int columns : {128, 96, 64, 48, 32}) {
      if (found.size() < count && ShapeOf(task, pass, columns)) found.push_back(columns);
    }
    return found;
  };
  std::vector<Choice> choices;
  for (const int columns : widths(kFused, 1)) {
    for (const int ping_pong : {1, 0}) {
      choices.push_back({.columns = columns, .ping_pong = ping_pong});
    }
  }
  const bool is_large = ChunksOf(task.view.head_dim) + ChunksOf(task.view.value_dim) > 4;
  for (const int query_columns : widths(kQueries, 1)) {
    for (const int pass : {kKeys, kDivided}) {
      for (const int columns : widths(pass, pass == kKeys ? 1 : (is_large ? 2 : 0))) {
        choices.push_back({.pass = pass, .columns = columns, .query_columns = query_columns});
      }
    }
  }
  std::erase_if(choices, [&](const Choice& choice) { return ShapesOf(task, choice).empty(); });
  return choices;
}

int64_t BandOf(const Task& task, const Choice& choice, const Shape& shape) {
  if (shape.KeepsKeys()) return choice.band;
  // The heads whose keys and values fill a third of the cache.
  const int64_t line_bytes = task.view.k.tokens.typical() * shape.TokenBytes();
  return task.view.group() * std::max<int64_t>(task.target.cache_bytes() / 3 / line_bytes, 1);
}

Steps::Steps(const Task& task, const Shape& shape, int splits, int samples) {
  const AttentionView& view = task.view;
  const bool keys = shape.KeepsKeys();
  const int64_t heads = keys ? view.group() : 1;
  const auto add = [&](const Sequence& sequence, int64_t copies) {
    const int64_t count = CeilDiv(keys ? sequence.keys : sequence.queries, shape.Rows());
    const int64_t taken = std::min<int64_t>(count, samples);
    int64_t tiles = 0;
    int64_t busy = 0;
    for (int64_t i = 0; i < taken; ++i) {
      const int64_t block = (2 * i + 1) * count / (2 * taken);
      const Span span(task.traits, sequence, keys, static_cast<int>(block) * shape.Rows(),
                      shape.Rows(), shape.columns);
      tiles += span.end - span.first;
      busy += std::min<int64_t>((span.end - span.first) * heads, splits);
      longest = std::max(longest, (span.end - span.first) * heads);
    }
    const auto in_all = [&](int64_t sampled) {
      const Expr each = taken < count ? CeilDiv(Expr(sampled) * count, taken) : sampled;
      return each * copies * (view.heads_q / heads);
    };
    blocks = (in_all(taken) + blocks).typical();
    total = (in_all(tiles) * heads + total).typical();
    busy_blocks = (in_all(busy) + busy_blocks).typical();
  };
  Sequence sequence = TypicalSequence(view);
  // The last document may be shorter.
  const int64_t rest = task.traits.lengths == kDocuments ? view.seq_q % task.extent.seq_q : 0;
  add(sequence, task.extent.sequences - (rest > 0 ? view.batch : 0));
  sequence.queries = sequence.keys = static_cast<int>(rest);
  add(sequence, view.batch);
  if (task.traits.block_mask == 0) return;
  // A mask that comes with a causal one is taken to lie within it.
  const int64_t tiles = CeilDiv(keys ? view.seq_q : view.seq_kv.typical(), shape.columns);
  const int percent = view.attention.block_mask().percent_kept();
  total = std::min(total, CeilDiv(Expr(blocks) * heads * tiles * percent, 100).typical());
  longest = std::min(longest, 2 * CeilDiv(total, blocks));
}

}  // namespace tilesmith::attention::backward
