#include "kernels/attention/backward/family.h"

#include <random>
#include <set>

#include "gtest/gtest.h"
#include "kernels/attention/backward/choice.h"
#include "kernels/problem/problem.h"
#include "kernels/problem/targets.h"
#include "proto/identity.h"

namespace tilesmith::attention::backward {
namespace {

v1::Problem RandomProblem(std::mt19937& random, int longest) {
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  v1::Problem problem;
  v1::Attention& attention = *problem.mutable_attention();
  attention.set_pass(v1::Attention::BACKWARD);
  attention.set_dtype(v1::BF16);
  attention.set_batch(1 + below(3));
  attention.set_heads_kv(1 + below(4));
  attention.set_heads_q(attention.heads_kv() * (1 + below(5)));
  attention.set_seq_q(1 + below(longest));
  attention.set_seq_kv(1 + below(longest));
  attention.set_head_dim(8 + 8 * below(32));
  attention.set_value_dim(8 + 8 * below(32));
  attention.set_softcap(below(3) == 0);
  attention.set_causal(static_cast<v1::Attention::Causal>(below(3)));
  if (attention.causal() != v1::Attention::NOT_CAUSAL) attention.set_window(below(2) * below(300));
  if (below(4) == 0) attention.mutable_block_mask()->set_percent_kept(100);
  return Canonicalize(problem).value();
}

// A block that skipped such a tile, or visited another, would leave the next one waiting for ever.
TEST(BackwardSpan, HoldsExactlyTheTilesWithAVisiblePair) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const v1::Problem problem = RandomProblem(random, 400);
    const Task task(problem, BuiltInTargets().front());
    const Sequence sequence = TypicalSequence(task.view);
    const bool keys = trial % 2 == 0;
    const int rows = keys ? sequence.keys : sequence.queries;
    const int first_row = static_cast<int>(random() % rows) / 128 * 128;
    std::set<int> expected;
    for (int row = first_row; row < std::min(first_row + 128, rows); ++row) {
      for (int column = 0; column < (keys ? sequence.queries : sequence.keys); ++column) {
        const int behind = (keys ? column - row : row - column) + sequence.shift;
        if (task.traits.causal == 0 || (behind >= 0 && behind < sequence.window)) {
          expected.insert(column / 48);
        }
      }
    }
    const Span span(task.traits, sequence, keys, first_row, 128, 48);
    std::set<int> visited;
    for (int tile = span.first; tile < span.end; ++tile) visited.insert(tile);
    EXPECT_EQ(visited, expected) << Describe(problem);
  }
}

TEST(BackwardFamily, OffersOnlyOrderedConfigsThatFitAndCoverTheUsefulWork) {
  const Family& family = HopperAttentionBackwardFamily();
  const v1::Target& target = BuiltInTargets().front();
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const v1::Problem problem = RandomProblem(random, 20'000);
    const std::vector<Candidate> candidates = family.Enumerate(problem, target, 3);
    ASSERT_FALSE(candidates.empty()) << Describe(problem);
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(Describe(problem) + ": " + ConfigName(candidate.config));
      const absl::StatusOr<Recipe> recipe = family.Build(problem, target, candidate.config);
      ASSERT_TRUE(recipe.ok());
      EXPECT_GE(recipe->executed_flops, UsefulFlops(problem));
      EXPECT_GT(candidate.predicted_us, 1e6 * static_cast<double>(recipe->executed_flops) /
                                            target.matrix_flops_per_second());
      for (const v1::Step& step : recipe->plan.steps()) {
        EXPECT_LE(step.kernel().shared_memory_bytes(), target.shared_memory_bytes());
      }
      v1::Config racing = candidate.config;
      EXPECT_FALSE(racing.parameters().contains("unordered"));
      (*racing.mutable_parameters())["unordered"] = 1;
      EXPECT_FALSE(family.Build(problem, target, racing).ok());
    }
  }
}

}  // namespace
}  // namespace tilesmith::attention::backward
