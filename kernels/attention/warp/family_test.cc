#include "kernels/attention/warp/family.h"

#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/problem/problem.h"
#include "kernels/problem/targets.h"
#include "proto/identity.h"

namespace tilesmith {
namespace {

v1::Problem Parse(const std::string& fields) {
  v1::Problem problem;
  CHECK(google::protobuf::TextFormat::ParseFromString("dtype: BF16 " + fields,
                                                      problem.mutable_attention()));
  return Canonicalize(problem).value();
}

const v1::Target& Target(std::string_view name) {
  return *std::ranges::find(BuiltInTargets(), name, &v1::Target::name);
}

v1::Config ConfigOf(const std::map<std::string, int>& parameters) {
  v1::Config config;
  config.mutable_parameters()->insert(parameters.begin(), parameters.end());
  return config;
}

// Returns how many configs are offered.
size_t CheckConfigs(const Family& family, const v1::Problem& problem, const v1::Target& target,
                    int limit) {
  SCOPED_TRACE(target.name() + " " + Describe(problem));
  const std::vector<Candidate> candidates = family.Enumerate(problem, target, limit);
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(ConfigName(candidate.config));
    const Recipe recipe = family.Build(problem, target, candidate.config).value();
    const v1::KernelLaunch& launch = recipe.plan.steps(0).kernel();
    EXPECT_LE(launch.shared_memory_bytes(), target.shared_memory_bytes());
    EXPECT_LE(launch.cluster(), ComputeCapability(target) >= 90 ? 8 : 0);
    EXPECT_GE(recipe.executed_flops, UsefulFlops(problem));
    EXPECT_GT(candidate.predicted_us, FloorMicroseconds(problem, target));
  }
  return candidates.size();
}

TEST(WarpAttentionTest, OffersOnlyWhatFitsASmallSharedMemory) {
  ASSERT_EQ(Target("l4").shared_memory_bytes(), 101376);
  const v1::Problem problem =
      Parse("batch: 1 heads_q: 16 seq_q: 2048 seq_kv: 2048 head_dim: 192 value_dim: 128");
  const Family& family = PortableAttentionFamily();
  EXPECT_GT(CheckConfigs(family, problem, Target("l4"), std::numeric_limits<int>::max()), 0);
  const v1::Config large = ConfigOf({{"warps", 8}, {"keys", 64}, {"stages", 2}});
  EXPECT_TRUE(family.Build(problem, Target("a100"), large).ok());
  EXPECT_FALSE(family.Build(problem, Target("l4"), large).ok());
  EXPECT_FALSE(family.Build(problem, Target("a100"), {}).ok());
}

TEST(WarpAttentionTest, EveryProblemHasConfigsThatFitEveryTarget) {
  constexpr const char* kFeatures[] = {
      "",
      "causal: TOP_LEFT",
      "causal: BOTTOM_RIGHT window: 300 alibi: true",
      "paging { page_size: 16 }",
      "block_mask { percent_kept: 30 per_head: true }",
  };
  std::mt19937 random(1);
  const auto size = [&](int bits) {
    return std::llround(std::exp2(random() % (10 * bits) / 10.0));
  };
  for (const v1::Target& target : BuiltInTargets()) {
    if (!PortableAttentionFamily().RunsOn(target)) continue;
    for (int i = 0; i < 50; ++i) {
      const int64_t heads = size(4);
      const int64_t queries = size(i % 2 == 0 ? 3 : 13);
      const int64_t keys = size(16) - 1;
      const v1::Problem problem = Parse(absl::StrCat(
          "batch: ", size(7), " heads_kv: ", heads, " heads_q: ", heads * size(5),
          " seq_q: ", queries, " seq_kv: ", keys, " head_dim: ", 8 + random() % 32 * 8,
          " value_dim: ", 8 + random() % 32 * 8, " ", kFeatures[random() % std::size(kFeatures)]));
      EXPECT_GT(CheckConfigs(PortableAttentionFamily(), problem, target, 8), 0);
      const size_t splitting = CheckConfigs(DecodeAttentionFamily(), problem, target, 8);
      EXPECT_TRUE(splitting > 0 || queries > 8 || keys == 0) << Describe(problem);
    }
  }
}

TEST(WarpAttentionTest, CountsOnlyTheStepsThatMasksLeave) {
  const auto steps = [](const std::string& fields) {
    const auto recipe = PortableAttentionFamily().Build(
        Parse("batch: 1 heads_q: 1 head_dim: 64 seq_q: 256 seq_kv: 256 " + fields), Target("a100"),
        ConfigOf({{"warps", 4}, {"keys", 64}, {"stages", 1}}));
    return static_cast<double>(recipe.value().executed_flops) / (4 * 64 * 64 * 64);
  };
  EXPECT_EQ(steps(""), 16);
  EXPECT_EQ(steps("causal: TOP_LEFT"), 1 + 2 + 3 + 4);
  EXPECT_EQ(steps("causal: TOP_LEFT window: 2"), 1 + 2 + 2 + 2);
  EXPECT_EQ(steps("document: 100"), 4 + 4 + 1);
}

TEST(WarpAttentionTest, DecodingFillsTheDeviceFromOneLongSequence) {
  const v1::Problem problem =
      Parse("batch: 1 heads_q: 8 heads_kv: 1 seq_q: 1 seq_kv: 100000 head_dim: 128");
  for (const char* name : {"a100", "h100"}) {
    const Candidate split = DecodeAttentionFamily().Enumerate(problem, Target(name), 1).at(0);
    const Candidate whole = PortableAttentionFamily().Enumerate(problem, Target(name), 1).at(0);
    EXPECT_LT(10 * split.predicted_us, whole.predicted_us);
    const auto recipe = DecodeAttentionFamily().Build(problem, Target(name), split.config);
    EXPECT_GE(recipe.value().plan.steps(0).kernel().grid(0).constant(), 48);
  }
}

}  // namespace
}  // namespace tilesmith
