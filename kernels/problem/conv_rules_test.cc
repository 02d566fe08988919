#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// `fields` and `rest` are merged into a 3x3 convolution from 4 to 6 channels on 2 images of 8x8.
absl::StatusOr<v1::Problem> Conv(std::string_view fields, std::string_view rest = "") {
  v1::Problem problem;
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      absl::StrCat("conv { batch: 2 in_channels: 4 out_channels: 6 dtype: BF16 ", fields, " } ",
                   rest),
      &problem));
  v1::Convolution& conv = *problem.mutable_conv();
  if (conv.extent().empty()) conv.mutable_extent()->Resize(2, 8);
  if (conv.kernel().empty()) conv.add_kernel(3);
  return Canonicalize(problem);
}

std::string Key(std::string_view fields, std::string_view rest = "") {
  const ProblemKey key = KeyOf(Conv(fields, rest).value());
  return absl::BytesToHexString({key.data(), key.size()});
}

std::vector<std::string> Operands(std::string_view fields) {
  std::vector<std::string> lines;
  for (const Tensor& tensor : OperandsOf(Conv(fields).value())) {
    lines.push_back(absl::StrCat(tensor.role == Tensor::Role::kOutput ? "-> " : "", tensor.name,
                                 " ", tensor.batch.typical(), "x", tensor.rows.typical(), "x",
                                 tensor.columns.typical()));
  }
  return lines;
}

TEST(ConvRulesTest, KeysNeverChange) {
  EXPECT_EQ(Key(""), "f4dd135747688cbc7b9c3760256fcc87");
  EXPECT_EQ(Key("dtype: FP32 extent: [5, 6, 7] kernel: [1, 2, 3] stride: 2 padding: [0, 1, 2] "
                "dilation: 3 output_padding: [1, 0, 1] groups: 2 transposed: true "
                "channels_last: true pass: WEIGHT_GRADIENT",
                "numerics { allow_tf32: true allow_nondeterminism: true }"),
            "3da719a0da4d027d79af40cda3be73fb");
}

TEST(ConvRulesTest, SpellingsOfOneProblemShareAKey) {
  EXPECT_EQ(Key(""), Key("kernel: [3, 3] stride: 1 padding: [0, 0] dilation: 1 groups: 1"));
  EXPECT_EQ(Key(""), Key("", "numerics { allow_tf32: true allow_fast_accumulation: true }"));
  EXPECT_EQ(Key("stride: 2"), Key("stride: [2, 2]"));
  EXPECT_EQ(Key("kernel: 1"), Key("kernel: 1 dilation: 5"));
}

TEST(ConvRulesTest, EveryFieldChangesTheKey) {
  std::set<std::string> keys = {Key("", "numerics { allow_nondeterminism: true }")};
  for (const char* fields : {"",
                             "batch: 3",
                             "in_channels: 2",
                             "out_channels: 2",
                             "extent: 8",
                             "extent: [8, 9]",
                             "extent: [9, 8]",
                             "kernel: [3, 1]",
                             "stride: [1, 2]",
                             "padding: [0, 1]",
                             "padding: [1, 0]",
                             "dilation: 2",
                             "groups: 2",
                             "transposed: true stride: 2",
                             "stride: 2",
                             "transposed: true stride: 2 output_padding: 1",
                             "channels_last: true",
                             "dtype: FP16",
                             "pass: INPUT_GRADIENT",
                             "pass: WEIGHT_GRADIENT"}) {
    EXPECT_TRUE(keys.insert(Key(fields)).second) << fields;
  }
}

TEST(ConvRulesTest, CountsFlopsExactlyInEveryPass) {
  for (const auto& [fields, flops] : {
           std::pair<const char*, uint64_t>{"batch: 1 in_channels: 2 out_channels: 4", 5184},
           {"out_channels: 4 groups: 4 stride: 2 transposed: true", 9216},
           {"batch: 1 in_channels: 32 out_channels: 32 groups: 32 padding: 1", 36864},
           {"extent: 20 stride: 3 dilation: 2 padding: 1", 2 * 2 * 4 * 6 * 3 * 6},
           {"batch: 1000001 extent: [1001, 1001, 1001] kernel: 1", 48144192192144048},
       }) {
    for (const char* pass : {"FORWARD", "INPUT_GRADIENT", "WEIGHT_GRADIENT"}) {
      EXPECT_EQ(DenseFlops(Conv(absl::StrCat(fields, " pass: ", pass)).value()), flops) << fields;
    }
  }
}

TEST(ConvRulesTest, OperandsHavePyTorchsShapes) {
  EXPECT_THAT(Operands("groups: 2"),
              ElementsAre("input 2x4x64", "weight 6x2x9", "-> output 2x6x36"));
  EXPECT_THAT(Operands("channels_last: true pass: INPUT_GRADIENT"),
              ElementsAre("output_gradient 2x36x6", "weight 6x9x4", "-> input_gradient 2x64x4"));
  EXPECT_THAT(Operands("transposed: true groups: 2 stride: 2 padding: 1 output_padding: 1"),
              ElementsAre("input 2x4x64", "weight 4x3x9", "-> output 2x6x256"));
  EXPECT_THAT(Operands("transposed: true pass: WEIGHT_GRADIENT"),
              ElementsAre("output_gradient 2x6x100", "input 2x4x64", "-> weight_gradient 4x6x9"));
}

TEST(ConvRulesTest, AnEmptyBatchIsAnEmptyProblem) {
  EXPECT_TRUE(IsEmpty(Conv("batch: 0").value()));
  EXPECT_FALSE(IsEmpty(Conv("").value()));
}

TEST(ConvRulesTest, DescribesWhatDiffersFromTheDefaults) {
  EXPECT_EQ(Describe(Conv("").value()), "conv 2x4x6x8x8 bf16 kernel=3x3");
  EXPECT_EQ(
      Describe(Conv("stride: [1, 2] groups: 2 transposed: true pass: INPUT_GRADIENT").value()),
      "conv 2x4x6x8x8 bf16 kernel=3x3 stride=1x2 groups=2 transposed input_gradient");
}

TEST(ConvRulesTest, NamesTheCauseOfARefusal) {
  for (const auto& [fields, rest, cause] : {
           std::tuple{"dtype: INT8", "", "conv.dtype: int8 is no type"},
           {"pass: 7", "", "conv.pass: this version does not know"},
           {"batch: -1", "", "conv.batch: -1 is negative"},
           {"batch: 0 pass: WEIGHT_GRADIENT", "", "conv.batch: 0 is out of range"},
           {"in_channels: 0", "", "conv.in_channels: 0 is out of range"},
           {"groups: 0", "", "conv.groups: 0 is out of range"},
           {"groups: 4", "", "conv.groups: 4 does not divide"},
           {"extent: [2, 2, 2, 2]", "", "conv.extent: it has 4 axes"},
           {"kernel: [1, 1, 1]", "", "conv.kernel: it has 3 values"},
           {"stride: 0", "", "conv.stride: 0 is out of range"},
           {"dilation: [1, 4]", "", "conv.kernel: along axis 1 it spans more"},
           {"stride: 2 output_padding: 1", "", "only a transposed"},
           {"transposed: true output_padding: 1", "", "less than the stride"},
           {"transposed: true padding: 5", "", "leaves no output"},
           {"transposed: true stride: 2000000000", "", "the output is longer"},
           {"batch: 0 extent: [2000000000, 2000000000, 3]", "", "its input overflows"},
           {"in_channels: 500000000 out_channels: 50000000 batch: 1000", "", "FLOP count"},
           {"", "range { size: 'batch' min: 1 }", "takes no range"},
           {"", "numerics { batch_invariant: true }", "numerics.batch_invariant"},
       }) {
    EXPECT_THAT(Conv(fields, rest).status().message(), HasSubstr(cause)) << fields;
  }
}

}  // namespace
}  // namespace tilesmith
