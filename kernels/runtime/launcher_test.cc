#include "kernels/runtime/launcher.h"

#include <array>
#include <functional>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "kernels/families.h"
#include "kernels/problem/problem.h"
#include "kernels/runtime/cpu_device.h"

namespace tilesmith {
namespace {

// An m x 2 x 2 product in fp32, for m from 1 to 3, that also asks for a workspace.
class LauncherTest : public testing::Test {
 protected:
  LauncherTest() {
    v1::Problem problem;
    problem.mutable_gemm()->set_n(2);
    problem.mutable_gemm()->set_k(2);
    problem.mutable_gemm()->set_dtype(v1::FP32);
    problem.mutable_range()->set_size("m");
    problem.mutable_range()->set_min(1);
    problem.mutable_range()->set_max(3);
    problem = *Canonicalize(problem);
    const v1::Target& target = device_->description().target();
    const Family& family = *FindFamily("cpu");
    Compiler compiler(target, {}, {});
    executable_ = *CompileRecipe(
        *family.Build(problem, target, family.Enumerate(problem, target, 1)[0].config), compiler);
    executable_.mutable_plan()->mutable_workspace_bytes()->set_constant(256);
  }

  absl::Status Launch() {
    const absl::StatusOr<Launcher> launcher = Launcher::Create(*device_, executable_);
    if (!launcher.ok()) return launcher.status();
    return launcher->Launch({.operands = operands_,
                             .sizes = {size_},
                             .scalars = {},
                             .workspace = workspace_.data(),
                             .workspace_bytes = workspace_bytes_});
  }

  void ExpectRefusal(std::string_view cause) {
    const absl::Status status = Launch();
    EXPECT_TRUE(absl::StrContains(status.message(), cause)) << status;
    EXPECT_EQ(c_[0], -1);
  }

  alignas(256) std::array<char, 256> workspace_{};
  alignas(16) std::array<float, 8> a_ = {1, 2, 3, 4, 5, 6};
  alignas(16) std::array<float, 4> b_ = {5, 6, 7, 8};
  alignas(16) std::array<float, 6> c_ = {-1, -1, -1, -1, -1, -1};
  const std::unique_ptr<Device> device_ = OpenCpu();
  v1::Executable executable_;
  std::vector<void*> operands_ = {a_.data(), b_.data(), c_.data()};
  int64_t size_ = 2;
  int64_t workspace_bytes_ = 256;
};

TEST_F(LauncherTest, RunsAtTheSizeThatItIsGiven) {
  ASSERT_TRUE(Launch().ok());
  EXPECT_EQ(c_, (std::array<float, 6>{19, 22, 43, 50, -1, -1}));
}

TEST_F(LauncherTest, RefusesASizeOutsideTheRange) {
  size_ = 4;
  ExpectRefusal("m is 4");
}

TEST_F(LauncherTest, RefusesAMisalignedOrMissingOperand) {
  operands_[0] = &a_[1];
  ExpectRefusal("a is not aligned");
  operands_[0] = nullptr;
  ExpectRefusal("a is null");
  operands_.pop_back();
  ExpectRefusal("3 operands");
}

TEST_F(LauncherTest, RefusesASmallWorkspace) {
  workspace_bytes_ = 255;
  ExpectRefusal("workspace of 256");
}

TEST_F(LauncherTest, RefusesADamagedBinary) {
  executable_.mutable_binaries(0)->mutable_code()->back() ^= 1;
  ExpectRefusal("does not match its hash");
}

TEST_F(LauncherTest, RefusesAPlanForAnotherTargetOrANewerStack) {
  executable_.mutable_plan()->mutable_least_stack()->set_driver_version(13000);
  ExpectRefusal("needs at least");
  executable_.mutable_plan()->set_target("h100");
  ExpectRefusal("for the target h100");
}

}  // namespace
}  // namespace tilesmith
