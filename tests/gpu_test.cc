// The main job on the first GPU.
#include "gmock/gmock.h"
#include "kernels/runtime/discovery.h"
#include "proto/identity.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

class GpuTest : public CommandFixture {
 protected:
  void SetUp() override {
    if (device_ == "cpu") GTEST_SKIP() << "There is no GPU";
  }

  const std::string device_ = ListDevices().front();
};

TEST_F(GpuTest, ATunedProblemIsCachedAfterARestart) {
  const v1::Answer first = Tune("gemm 128x1024x1024 --layout nt", device_).at(0);
  EXPECT_EQ(first.source(), v1::Answer::MEASURED);
  EXPECT_NE(first.target(), "cpu");
  EXPECT_FALSE(first.cached());
  const v1::Answer second = Tune("gemm 128x1024x1024 --layout nt", device_).at(0);
  EXPECT_TRUE(second.cached());
  EXPECT_EQ(ConfigName(second.config()), ConfigName(first.config()));
}

TEST_F(GpuTest, TheExampleGetsTheRightProduct) {
  StartServer();
  StartWorker(device_);
  const Outcome outcome = Start(address(), Example()).Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::HasSubstr("The product is right on " + device_));
}

}  // namespace
}  // namespace tilesmith
