// `tilesmith estimate` and `--model`, as a user runs them.
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/json/json.h"
#include "proto/estimate.pb.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class EstimateTest : public CommandFixture {
 protected:
  v1::Estimate Estimate(std::string_view arguments) {
    const Outcome outcome = Run(absl::StrCat("estimate ", arguments, " --json"));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    v1::Estimate estimate;
    EXPECT_TRUE(google::protobuf::json::JsonStringToMessage(outcome.out, &estimate).ok());
    return estimate;
  }

  void ExpectRefusal(std::string_view arguments, const std::string& words) {
    const Outcome outcome = Run(absl::StrCat("estimate ", arguments));
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
};

TEST_F(EstimateTest, NeedsNoDeviceAndCreatesNoDatabase) {
  const v1::Estimate estimate = Estimate("gemm 4096x4096x4096 --dtype fp16 --target h100");
  EXPECT_EQ(estimate.source(), v1::Answer::PREDICTED);
  EXPECT_EQ(estimate.flops().dense(), uint64_t{2} << 36);
  EXPECT_TRUE(estimate.has_config());
  EXPECT_TRUE(estimate.calibrated());
  EXPECT_EQ(Estimate("gemm 1..20x64x64 --target mi300x --db new.db").intervals_size(), 3);
  EXPECT_FALSE(std::filesystem::exists("data"));
  EXPECT_FALSE(std::filesystem::exists("new.db"));
  ExpectRefusal("gemm 8x8x8 --target h101", "unknown target");
  ExpectRefusal("--target h100", "--graph");
}

TEST_F(EstimateTest, TuningAModelMeasuresTheProductsOfItsEstimate) {
  WriteFile("config.json", R"({"model_type": "llama", "hidden_size": 16, "vocab_size": 40,
      "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24})");
  const std::string model = "--model config.json --phase decode --batch 2 --length 9 --target cpu";
  EXPECT_EQ(Estimate(model).breakdown().measured_us(), 0);

  const Outcome tuned = Run("tune --budget 0.05 --json " + model);
  EXPECT_THAT(tuned.err, ContainsRegex("Left out.*rms_norm"));
  const std::vector<v1::Answer> answers = AnswersOf(tuned);
  ASSERT_EQ(answers.size(), 5);
  const auto us = [&](int position) { return answers[position].latency().us(); };
  // The attention's first product and the MLP's have the same shape.
  EXPECT_NEAR(Estimate(model).breakdown().measured_us(),
              2 * (2 * us(0) + us(1) + us(2) + us(3)) + us(4), 1e-3);
  const v1::Estimate head = Estimate("gemm 2x40x16 --layout nt --target cpu");
  EXPECT_EQ(head.source(), v1::Answer::MEASURED);
  EXPECT_EQ(head.latency().us(), us(4));
  EXPECT_EQ(Results().size(), 5);
}

TEST_F(EstimateTest, PrintsTheTableOfModules) {
  WriteFile("graph.json", R"({"nodes": [
      {"op": "mm", "module": "Net.a.deep", "product": {"m": 8, "n": 8, "k": 1536}},
      {"op": "mm", "module": "Net.b", "phase": "backward", "product": {"m": 8, "n": 8, "k": 8}},
      {"op": "mystery\u001b"}]})");
  const std::string table = Run("estimate --graph graph.json --target h100").out;
  EXPECT_THAT(table,
              ContainsRegex("\nNet +197.632K +100.00% .*\n - mm .*\n Net.a +196.608K +99.48%"));
  EXPECT_THAT(table, HasSubstr("Not counted: mystery\\x1b (1 node)"));
  EXPECT_THAT(table, Not(ContainsRegex("Global|deep")));
  EXPECT_THAT(Run("estimate --graph graph.json --target h100 --depth 3").out,
              HasSubstr("\n  Net.a.deep "));
  EXPECT_THAT(Run("estimate --graph graph.json --target h100 --json").err,
              HasSubstr("Not counted"));

  WriteFile("empty.json", "{}");
  EXPECT_THAT(Run("estimate --graph empty.json --target h100").out, ContainsRegex("Global +0 +0%"));
  WriteFile("typo.json", R"({"nodes": [{"op": "mm", "prodcut": {}}]})");
  ExpectRefusal("--graph typo.json --target h100", "prodcut");
}

TEST_F(EstimateTest, TakesATargetFromAFile) {
  WriteFile("mine.json", R"({"name": "h100", "memory_bytes_per_second": 1e12,
                             "matrix_flops_per_second": 1e12})");
  const v1::Estimate estimate = Estimate("gemm 1000x1000x1000 --target-file mine.json");
  EXPECT_GE(estimate.latency().us(), 2000);
  EXPECT_FALSE(estimate.calibrated());
  WriteFile("bare.json", R"({"name": "mine"})");
  ExpectRefusal("gemm 8x8x8 --target-file bare.json", "memory_bytes_per_second");
}

}  // namespace
}  // namespace tilesmith
