#include "client/formats/problem_options.h"

#include <algorithm>
#include <iterator>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const OperationSyntax& Gemm() { return Operations().back(); }

absl::StatusOr<v1::Problem> Build(std::string_view shape, OptionValues values = {}) {
  absl::StatusOr<OptionValues> sizes = SplitShape(Gemm(), shape);
  if (!sizes.ok()) return sizes.status();
  values.merge(*sizes);
  return BuildProblem(Gemm(), values);
}

void ExpectProblem(const absl::StatusOr<v1::Problem>& built, const std::string& text) {
  v1::Problem expected;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &expected));
  ASSERT_TRUE(built.ok()) << built.status();
  EXPECT_EQ(built->SerializeAsString(), expected.SerializeAsString()) << built->DebugString();
}

void CollectLeaves(const google::protobuf::Descriptor& type, const std::string& path,
                   std::set<std::string>& leaves) {
  for (int i = 0; i < type.field_count(); ++i) {
    const std::string inner = absl::StrCat(path, ".", type.field(i)->name());
    if (const auto* message = type.field(i)->message_type()) {
      CollectLeaves(*message, inner, leaves);
    } else {
      leaves.insert(inner);
    }
  }
}

TEST(ProblemOptionsTest, EveryFieldOfEveryOperationHasOneOption) {
  const auto& operations = *v1::Problem::descriptor()->FindOneofByName("operation");
  ASSERT_EQ(Operations().size(), operations.field_count());
  for (const OperationSyntax& operation : Operations()) {
    std::set<std::string> fields;
    CollectLeaves(*v1::Problem::descriptor()->FindFieldByName(operation.name)->message_type(),
                  operation.name, fields);
    CollectLeaves(*v1::Numerics::descriptor(), "numerics", fields);
    if (operation.name == "attention") fields.insert("attention.bias");
    for (const ProblemOption& option : operation.options) {
      for (const std::string& field : option.fields) EXPECT_EQ(fields.erase(field), 1) << field;
    }
    EXPECT_THAT(fields, testing::IsEmpty());
  }
}

TEST(ProblemOptionsTest, DefaultsToAPackedBf16Product) {
  ExpectProblem(Build("3x5X7"), "gemm { m: 3 n: 5 k: 7 dtype: BF16 }");
}

TEST(ProblemOptionsTest, SetsFieldsOfEveryType) {
  ExpectProblem(Build("3x5x7", {{"dtype", "torch.float8_e4m3fn"},
                                {"layout", "nT"},
                                {"batch", "2.0"},
                                {"activation", "GELU-tanh"},
                                {"addend", "none"},
                                {"a_scaling", "per row"},
                                {"a_leading_stride", "16"},
                                {"b_batch_stride", "0"},
                                {"c_alignment_bytes", "4"},
                                {"c_dtype", "fp32"},
                                {"c_transposed", "Yes"},
                                {"alpha_beta", "0"},
                                {"allow_fast_accumulation", "TRUE"}}),
                R"(gemm { m: 3 n: 5 k: 7 batch: 2 dtype: FP8_E4M3
                          activation: GELU_TANH a_scaling: PER_ROW
                          a { leading_stride: 16 }
                          b { transposed: true batch_stride: 0 }
                          c { transposed: true alignment_bytes: 4 dtype: FP32 } }
                   numerics { allow_fast_accumulation: true })");
}

TEST(ProblemOptionsTest, ReadsClosedAndOpenRanges) {
  ExpectProblem(Build("1..512x5x7"),
                "gemm { n: 5 k: 7 dtype: BF16 } range { size: 'm' min: 1 max: 512 }");
  ExpectProblem(Build("3x5x7", {{"batch", "2.."}}),
                "gemm { m: 3 n: 5 k: 7 dtype: BF16 } range { size: 'batch' min: 2 }");
}

TEST(ProblemOptionsTest, NamesTheCauseOfABadShape) {
  for (const auto& [shape, cause] : {
           std::pair{"3x5", "write MxNxK"},
           {"3xx7", "n: it has no value"},
           {"-3x5x7", "gemm.m: -3 is negative"},
           {"3x99999999999999999999x7", "n: \"99999999999999999999\" overflows"},
           {"3x5x7.5", "k: \"7.5\" is not a whole number"},
           {"3x5x4.000", "k: \"4.000\" is not a whole number"},
           {"3x5x4,096", "k: \"4,096\" is not a whole number"},
           {"3x5x1E+05", "k: \"1E+05\" is not a whole number"},
           {"..8x5x7", "m: \"..8\" has no start"},
           {"9..8x5x7", "range.max: 8 is out of range"},
           {"1..x2..x7", "n: \"2..\" is a second range, after that of m"},
       }) {
    EXPECT_THAT(Build(shape).status().message(), HasSubstr(cause));
  }
}

TEST(ProblemOptionsTest, NamesTheCauseOfABadValue) {
  for (const auto& [option, text, cause] : {
           std::tuple{"dtype", "fp64", "dtype: unknown type \"fp64\"; use one of fp16"},
           {"layout", "nx", "layout: \"nx\" is no layout"},
           {"layout", "ntn", "give 2 letters"},
           {"activation", "tanh", "use one of none, relu, gelu, gelu_tanh, silu"},
           {"alpha_beta", "2", "alpha_beta: \"2\" is neither true nor false"},
           {"groups", "4294967297", "groups: \"4294967297\" overflows"},
           {"second_k", "1..8", "second_k: \"1..8\" is not a whole number"},
       }) {
    EXPECT_THAT(Build("3x5x7", {{option, text}}).status().message(), HasSubstr(cause));
  }
}

TEST(ProblemOptionsTest, ReadsAConvolutionsLists) {
  const OperationSyntax& conv = Operations().front();
  OptionValues values = SplitShape(conv, "2x4x6x8x9").value();
  EXPECT_THAT(BuildProblem(conv, values).status().message(), HasSubstr("conv.kernel: give"));
  values.insert({{"kernel", "3"}, {"stride", "1x2"}, {"pass", "input-gradient"}});
  ExpectProblem(BuildProblem(conv, values),
                "conv { batch: 2 in_channels: 4 out_channels: 6 extent: [8, 9] kernel: [3, 3]"
                " stride: [1, 2] dtype: BF16 pass: INPUT_GRADIENT }");
  values["pass"] = "none";
  EXPECT_THAT(BuildProblem(conv, values).status().message(),
              HasSubstr("use one of forward, input_gradient, weight_gradient"));
  EXPECT_FALSE(SplitShape(conv, "2x4x6").ok());
}

absl::StatusOr<v1::Problem> BuildAttention(std::string_view shape, OptionValues values) {
  values.merge(SplitShape(Operations()[1], shape).value());
  return BuildProblem(Operations()[1], values);
}

TEST(ProblemOptionsTest, ExpandsAttentionsShorthands) {
  ExpectProblem(BuildAttention("2x4x9x9x8", {{"pass", "bwd"},
                                             {"mask", "Document"},
                                             {"mask_size", "5"},
                                             {"bias", "no"},
                                             {"block_mask_per_head", "false"}}),
                "attention { batch: 2 heads_q: 4 seq_q: 9 seq_kv: 9 head_dim: 8 dtype: BF16"
                " pass: BACKWARD causal: BOTTOM_RIGHT document: 5 }");
  ExpectProblem(
      BuildAttention("1x2x1x1..99x8", {{"layout", "bshd"},
                                       {"value_dim", "16"},
                                       {"mask", "causal"},
                                       {"mask_size", "0"},
                                       {"causal", "top-left"}}),
      "attention { batch: 1 heads_q: 2 seq_q: 1 head_dim: 8 value_dim: 16 dtype: BF16"
      " causal: TOP_LEFT k { head_stride: 8 token_stride: 16 }"
      " v { head_stride: 16 token_stride: 32 } } range { size: 'seq_kv' min: 1 max: 99 }");
  for (const auto& [option, text, cause] : {
           std::tuple{"mask", "window", "mask_size: \"\" is no size of a window"},
           {"mask", "sliding", "mask: \"sliding\" is unknown; use one of none, causal"},
           {"mask_size", "64", "mask_size: \"64\" needs the mask window or document"},
           {"layout", "nt", "layout: \"nt\" is unknown"},
           {"query_offsets", "0x9x4", "attention.packed.query_offsets: they fall"},
       }) {
    EXPECT_THAT(BuildAttention("2x4x9x9x8", {{option, text}}).status().message(), HasSubstr(cause));
  }
}

TEST(ProblemOptionsTest, RandomAttentionIsSpelledSoThatItReadsBack) {
  const OptionValues choices = {
      {"heads_kv", "2"},      {"value_dim", "24"},        {"pass", "bwd"},
      {"causal", "top_left"}, {"mask", "causal"},         {"window", "3"},
      {"document", "4"},      {"layout", "bshd"},         {"log_sum_exp", "1"},
      {"key_lengths", "1"},   {"page_size", "16"},        {"bias", "1"},
      {"alibi", "1"},         {"bias_head_stride", "0"},  {"query_offsets", "0x3x3x8"},
      {"seq_kv", "2..40"},    {"q_batch_stride", "4000"}, {"block_mask_per_batch", "1"}};
  std::mt19937 random(6);
  int valid = 0;
  for (int trial = 0; trial < 300; ++trial) {
    OptionValues values;
    std::ranges::sample(choices, std::inserter(values, values.end()), trial % 6, random);
    const absl::StatusOr<v1::Problem> problem = BuildAttention("2x4x9x9x8", values);
    if (!problem.ok()) continue;
    ++valid;
    const auto again = BuildProblem(Operations()[1], SpellProblem(Operations()[1], *problem));
    EXPECT_EQ(again.value().SerializeAsString(), problem->SerializeAsString())
        << Describe(*problem);
  }
  EXPECT_GT(valid, 150);
}

TEST(ProblemOptionsTest, DescribesOptionsForTheHelp) {
  EXPECT_TRUE(Gemm().Find("allow_tf32")->IsSwitch());
  EXPECT_FALSE(Gemm().Find("layout")->IsSwitch());
  EXPECT_THAT(Gemm().Find("addend")->Choices(), ElementsAre("none", "bias", "matrix"));
}

}  // namespace
}  // namespace tilesmith
