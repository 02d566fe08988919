#include "kernels/gemm/portable/family.h"

#include <cmath>
#include <limits>
#include <random>
#include <string>

#include "absl/log/check.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/problem/problem.h"
#include "kernels/problem/targets.h"
#include "proto/identity.h"

namespace tilesmith {
namespace {

v1::Problem Parse(const std::string& text) {
  v1::Problem problem;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &problem)) << text;
  return Canonicalize(problem).value();
}

const v1::Target& TargetNamed(std::string_view name) {
  return *std::ranges::find(BuiltInTargets(), name, &v1::Target::name);
}

std::vector<Candidate> Candidates(const v1::Problem& problem, const v1::Target& target) {
  return PortableGemmFamily().Enumerate(problem, target, std::numeric_limits<int>::max());
}

v1::Problem RandomProblem(std::mt19937& random) {
  constexpr const char* kKinds[] = {
      "gemm { dtype: BF16 }",
      "gemm { dtype: FP16 batch: 5 addend: BIAS }",
      "gemm { dtype: BF16 groups: 7 }",
      "gemm { dtype: FP32 second_k: 77 }",
      "gemm { dtype: FP32 } numerics { allow_tf32: true }",
      "gemm { dtype: INT8 }",
      "gemm { dtype: FP8_E4M3 a_scaling: PER_BLOCK b_scaling: PER_BLOCK }",
  };
  v1::Problem problem = Parse(kKinds[random() % std::size(kKinds)]);
  const auto size = [&] { return std::llround(std::exp2(random() % 1400 / 100.0)); };
  v1::Gemm& gemm = *problem.mutable_gemm();
  gemm.set_m(size());
  gemm.set_n(size());
  gemm.set_k(size());
  for (v1::Matrix* matrix : {gemm.mutable_a(), gemm.mutable_b(), gemm.mutable_c()}) {
    matrix->set_transposed(random() % 2 == 0);
  }
  return Canonicalize(problem).value();
}

TEST(PortableGemmTest, EveryConfigFitsItsTarget) {
  std::mt19937 random(1);
  for (const v1::Target& target : BuiltInTargets()) {
    if (!PortableGemmFamily().RunsOn(target)) continue;
    for (int i = 0; i < 40; ++i) {
      const v1::Problem problem = RandomProblem(random);
      SCOPED_TRACE(target.name() + " " + Describe(problem));
      const std::vector<Candidate> candidates = Candidates(problem, target);
      EXPECT_EQ(candidates.empty(), IsFp8(MainDataType(problem)) && ComputeCapability(target) < 89);
      for (const Candidate& candidate : candidates) {
        const auto recipe = PortableGemmFamily().Build(problem, target, candidate.config);
        ASSERT_TRUE(recipe.ok()) << ConfigName(candidate.config);
        EXPECT_GT(candidate.predicted_us, FloorMicroseconds(problem, target));
        EXPECT_GE(recipe->executed_flops, DenseFlops(problem));
        for (const v1::Step& step : recipe->plan.steps()) {
          EXPECT_LE(step.kernel().shared_memory_bytes(), target.shared_memory_bytes());
          // At this size a thread may have all the registers that it can name.
          EXPECT_LE(step.kernel().threads(), 256);
        }
      }
    }
  }
}

TEST(PortableGemmTest, RefusesConfigsThatDoNotFit) {
  const v1::Problem problem = Parse("gemm { m: 512 n: 512 k: 512 dtype: BF16 }");
  v1::Config config;
  auto& parameters = *config.mutable_parameters();
  parameters.insert({{"tile_p", 256}, {"tile_q", 128}, {"warps_p", 4}, {"warps_q", 2}});
  parameters.insert({{"step_bytes", 128}, {"stages", 3}});
  EXPECT_TRUE(PortableGemmFamily().Build(problem, TargetNamed("a100"), config).ok());
  EXPECT_FALSE(PortableGemmFamily().Build(problem, TargetNamed("l4"), config).ok());
  parameters["warps_q"] = 1;
  EXPECT_FALSE(PortableGemmFamily().Build(problem, TargetNamed("a100"), config).ok());
  EXPECT_FALSE(PortableGemmFamily().Build(problem, TargetNamed("a100"), {}).ok());
}

TEST(PortableGemmTest, BatchInvariantProblemsHaveOneFamilyAndNoSplits) {
  const auto problem = [](const std::string& dtype) {
    return Parse("gemm { m: 4 n: 64 k: 9000 dtype: " + dtype +
                 " } numerics { batch_invariant: true }");
  };
  EXPECT_TRUE(Candidates(problem("BF16"), TargetNamed("h100")).empty());
  for (const auto& candidates : {Candidates(problem("BF16"), TargetNamed("a100")),
                                 Candidates(problem("FP32"), TargetNamed("h100"))}) {
    EXPECT_FALSE(candidates.empty());
    for (const Candidate& candidate : candidates) {
      EXPECT_FALSE(candidate.config.parameters().contains("split_k"));
    }
  }
}

TEST(PortableGemmTest, NeedsOneLaunchForUnalignedFp32AndForEmptyProducts) {
  for (const char* text :
       {"gemm { m: 3001 n: 3003 k: 35 dtype: FP32 }", "gemm { m: 33 n: 65 k: 0 dtype: BF16 }",
        "gemm { m: 32 n: 64 k: 0 second_k: 16 dtype: BF16 }"}) {
    const v1::Problem problem = Parse(text);
    const v1::Target& target = TargetNamed("a100");
    const auto recipe =
        PortableGemmFamily().Build(problem, target, Candidates(problem, target).at(0).config);
    ASSERT_TRUE(recipe.ok()) << text;
    EXPECT_EQ(recipe->plan.steps_size(), 1) << text;
  }
}

}  // namespace
}  // namespace tilesmith
