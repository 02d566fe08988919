// Checks the convolution families that run on the CPU against the reference, and both against sums
// that are written out.
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/families.h"
#include "kernels/problem/problem.h"
#include "kernels/runtime/cpu_device.h"
#include "tuner/measure/workload.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAreArray;
using v1::Convolution;

v1::Problem Parse(std::string_view fields) {
  v1::Problem problem;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      absl::StrCat("conv { dtype: FP32 ", fields, " }"), &problem));
  return Canonicalize(problem).value();
}

// With `tiled`, the windows neither overlap nor leave gaps, so many are one GEMM.
v1::Problem RandomConv(std::mt19937& random, bool tiled) {
  const auto draw = [&](int low, int high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  while (true) {
    v1::Problem problem;
    Convolution& conv = *problem.mutable_conv();
    conv.set_batch(draw(1, 3));
    conv.set_groups(draw(1, 3));
    conv.set_in_channels(conv.groups() * draw(1, 4));
    conv.set_out_channels(conv.groups() * draw(1, 4));
    conv.set_transposed(draw(0, 1) == 1);
    conv.set_channels_last(draw(0, 1) == 1);
    conv.set_dtype(static_cast<v1::DataType>(draw(v1::FP16, v1::FP32)));
    conv.set_pass(static_cast<Convolution::Pass>(draw(0, 2)));
    for (int64_t axes = draw(1, 3); axes > 0; --axes) {
      const int64_t kernel = draw(1, tiled ? 2 : 4);
      const int64_t stride = tiled ? kernel : draw(1, 3);
      conv.add_kernel(kernel);
      conv.add_stride(stride);
      conv.add_extent(tiled ? draw(1, 3) * (conv.transposed() ? 1 : kernel) : draw(1, 8));
      if (tiled) continue;
      conv.add_padding(draw(0, 3));
      conv.add_dilation(draw(1, 3));
      conv.add_output_padding(conv.transposed() ? draw(0, 2) % stride : 0);
    }
    if (absl::StatusOr<v1::Problem> canonical = Canonicalize(problem); canonical.ok()) {
      return *std::move(canonical);
    }
  }
}

class ConvReferenceTest : public testing::Test {
 protected:
  const v1::Target& target() const { return cpu_->description().target(); }

  bool Offers(std::string_view family, const v1::Problem& problem) const {
    return !FindFamily(family)->Enumerate(problem, target(), 1).empty();
  }

  // Also makes the workspace ready.
  Launcher Load(std::string_view name, const v1::Problem& problem) {
    const Family& family = *FindFamily(name);
    const v1::Config config = family.Enumerate(problem, target(), 1).at(0).config;
    const Recipe recipe = family.Build(problem, target(), config).value();
    Launcher launcher = Launcher::Create(*cpu_, CompileRecipe(recipe, compiler_).value()).value();
    EXPECT_TRUE(workspace_.Reset(launcher.WorkspaceBytes({}).value()).ok());
    return launcher;
  }

  // What is wrong when the plan for `planned` runs on the operands of `problem`.
  std::string DefectOf(std::string_view family, const v1::Problem& planned,
                       const v1::Problem& problem) {
    const Launcher launcher = Load(family, planned);
    const auto workload = Workload::Create(harness_, problem, 0, Workload::Use::kChecking).value();
    EXPECT_TRUE(launcher.Launch(workload->Arguments(0, workspace_, nullptr)).ok());
    return workload->Check(workspace_).value().value_or(Defect{}).message;
  }

  void ExpectSums(std::string_view fields, std::vector<float> first, std::vector<float> second,
                  const std::vector<float>& expected) {
    SCOPED_TRACE(fields);
    const v1::Problem problem = Parse(fields);
    const std::vector<Tensor> tensors = OperandsOf(problem);
    std::vector<float> output(tensors[2].Elements().typical());
    const std::vector<void*> operands = {first.data(), second.data(), output.data()};
    const Launcher launcher = Load("cpu_conv", problem);
    ASSERT_TRUE(launcher
                    .Launch({.operands = operands,
                             .workspace = workspace_.data(),
                             .workspace_bytes = workspace_.bytes()})
                    .ok());
    EXPECT_THAT(output, ElementsAreArray(expected));

    ReferenceInputs inputs;
    inputs.operands = {{tensors[0].name, first.data()}, {tensors[1].name, second.data()}};
    const std::vector<Expectation> reference = ConvReference(harness_, problem, inputs).value();
    ASSERT_EQ(reference.size(), expected.size());
    for (const Expectation& each : reference) EXPECT_EQ(each.value, expected.at(each.offset));
  }

  const std::unique_ptr<Device> cpu_ = OpenCpu();
  Compiler compiler_{target(), {}, {}};
  Harness harness_{*cpu_, compiler_.Compile(HarnessProgram(v1::CPU)).value()};
  GuardedWorkspace workspace_{*cpu_};
};

TEST_F(ConvReferenceTest, KernelAndReferenceGiveTheWrittenSums) {
  const std::string line = "batch: 1 in_channels: 1 out_channels: 1 kernel: 2 ";
  ExpectSums(line + "extent: 3", {1, 2, 3}, {10, 1}, {12, 23});
  ExpectSums(line + "extent: 4 stride: 2 padding: 1", {1, 2, 3, 4}, {10, 1}, {1, 23, 40});
  ExpectSums(line + "extent: 4 dilation: 2", {1, 2, 3, 4}, {10, 1}, {13, 24});
  ExpectSums(line + "extent: 3 pass: INPUT_GRADIENT", {1, 2}, {10, 1}, {10, 21, 2});
  ExpectSums(line + "extent: 3 pass: WEIGHT_GRADIENT", {10, 1}, {1, 2, 3}, {12, 23});
  ExpectSums(line + "extent: 2 transposed: true stride: 3 output_padding: 1", {1, 2}, {10, 1},
             {10, 1, 0, 20, 2, 0});
  ExpectSums(line + "extent: 2 transposed: true pass: WEIGHT_GRADIENT", {1, 2, 3}, {10, 1},
             {12, 23});
  ExpectSums(line + "extent: [2, 3]", {1, 2, 3, 4, 5, 6}, {1000, 100, 10, 1}, {1245, 2356});

  const std::string pairs = "batch: 1 in_channels: 2 out_channels: 2 extent: 2 kernel: 1 ";
  ExpectSums(pairs, {1, 2, 3, 4}, {10, 1, 100, 0}, {13, 24, 100, 200});
  ExpectSums(pairs + "channels_last: true", {1, 2, 3, 4}, {10, 1, 100, 0}, {12, 100, 34, 300});
  ExpectSums(pairs + "transposed: true", {1, 2, 3, 4}, {10, 1, 100, 0}, {310, 420, 1, 2});
  ExpectSums(pairs + "groups: 2", {1, 2, 3, 4}, {10, 100}, {10, 20, 300, 400});
}

TEST_F(ConvReferenceTest, EveryFamilyIsRightOnRandomConvolutions) {
  std::seed_seq seed = {7};
  std::mt19937 random(seed);
  std::map<std::string, int> runs;
  for (int i = 0; i < 800; ++i) {
    const v1::Problem problem = RandomConv(random, /*tiled=*/i % 2 == 1);
    for (const char* family : {"cpu_conv", "pointwise_cpu"}) {
      if (!Offers(family, problem)) continue;
      ++runs[family];
      ASSERT_EQ(DefectOf(family, problem, problem), "") << family << ": " << Describe(problem);
    }
  }
  EXPECT_EQ(runs["cpu_conv"], 800);
  EXPECT_GT(runs["pointwise_cpu"], 80);
}

TEST_F(ConvReferenceTest, CatchesAnotherConvolutionOfTheSameShapes) {
  const std::string fields = "batch: 2 in_channels: 3 out_channels: 4 extent: [6, 6] kernel: 3 ";
  EXPECT_THAT(
      DefectOf("cpu_conv", Parse(fields + "padding: 2 dilation: 2"), Parse(fields + "padding: 1")),
      testing::HasSubstr("should be"));
}

TEST_F(ConvReferenceTest, OffersAsAGemmOnlyWhatIsOne) {
  for (const auto& [fields, offered] : {
           std::pair{"kernel: 1", true},
           {"kernel: 1 pass: INPUT_GRADIENT", true},
           {"kernel: 1 pass: WEIGHT_GRADIENT", false},
           {"kernel: 1 pass: WEIGHT_GRADIENT channels_last: true groups: 2", true},
           {"kernel: 1 groups: 2", false},
           {"kernel: 6", true},
           {"kernel: [1, 2] stride: [1, 2] channels_last: true", true},
           {"kernel: 2 stride: 2 channels_last: true", false},
           {"kernel: 1 stride: 2", false},
           {"kernel: 1 padding: 1", false},
       }) {
    const v1::Problem problem =
        Parse(absl::StrCat("batch: 2 in_channels: 4 out_channels: 6 extent: [6, 6] ", fields));
    EXPECT_EQ(Offers("pointwise_cpu", problem), offered) << fields;
  }
}

}  // namespace
}  // namespace tilesmith
