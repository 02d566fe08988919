#include "tuner/worker/lease_runner.h"

#include <utime.h>

#include <fstream>
#include <vector>

#include "gmock/gmock.h"
#include "google/protobuf/unknown_field_set.h"
#include "gtest/gtest.h"
#include "storage/scratch_directory.h"
#include "tuner/worker/binary_cache.h"
#include "tuner/worker/fake_tuner.h"

namespace tilesmith {
namespace {

using Failure = v1::Completion::Failure;

class LeaseRunnerTest : public testing::Test {
 protected:
  LeaseRunnerTest() {
    lease_.set_token(7);
    lease_.set_deadline_seconds(60);
    *lease_.mutable_job()->mutable_problem() = FakeGemm(8);
    lease_.mutable_job()->add_hints()->set_family("hopper");
  }

  std::unique_ptr<GpuLock> OpenLock(std::string_view uuid) {
    return GpuLock::Open(directory_ / "", uuid).value();
  }

  // Whether another worker could take the GPU just now.
  bool IsFree(std::string_view uuid) {
    const absl::Notification stopped(true);
    return OpenLock(uuid)->Acquire(stopped).ok();
  }

  v1::Completion Run(const FakeTuner::Hook& before_candidate) {
    FakeTuner tuner(before_candidate);
    const auto record = [&](const v1::Heartbeat& heartbeat) {
      EXPECT_EQ(heartbeat.token(), lease_.token());
      measured_.push_back(heartbeat.progress().measured());
    };
    return RunLease(lease_, {tuner, *lock_, stop_, record, [this] { return now_; }});
  }

  ScratchDirectory directory_;
  const std::unique_ptr<GpuLock> lock_ = OpenLock("GPU-a");
  v1::Lease lease_;
  absl::Notification stop_;
  absl::Time now_ = absl::UnixEpoch();
  // Of each heartbeat.
  std::vector<int> measured_;
};

TEST_F(LeaseRunnerTest, ReportsWithTheBareJobAfterAHeartbeatPerCandidate) {
  const v1::Completion completion = Run(absl::OkStatus);
  EXPECT_EQ(completion.token(), 7);
  EXPECT_EQ(completion.report().winners_size(), 2);
  EXPECT_EQ(completion.job().problem().gemm().m(), 8);
  EXPECT_EQ(completion.job().hints_size(), 0);
  EXPECT_THAT(measured_, testing::ElementsAre(0, 1, 2));
}

TEST_F(LeaseRunnerTest, LocksItsOwnGpuForTheSearchAlone) {
  const v1::Completion completion = Run([&] {
    EXPECT_FALSE(IsFree("GPU-a"));
    EXPECT_TRUE(IsFree("GPU-b"));
    return absl::OkStatus();
  });
  EXPECT_TRUE(completion.has_report());
  EXPECT_TRUE(IsFree("GPU-a"));
}

TEST_F(LeaseRunnerTest, NeverBeginsOnAGpuThatIsTaken) {
  const auto other = OpenLock("GPU-a");
  ASSERT_TRUE(other->Acquire(stop_).ok());
  stop_.Notify();
  EXPECT_EQ(Run(absl::OkStatus).failure().kind(), Failure::DRAINING);
  EXPECT_THAT(measured_, testing::IsEmpty());
}

TEST_F(LeaseRunnerTest, DeclinesWhatItDoesNotUnderstand) {
  v1::Job& job = *lease_.mutable_job();
  job.mutable_problem()->mutable_gemm()->mutable_unknown_fields()->AddVarint(999, 1);
  EXPECT_EQ(Run(absl::OkStatus).failure().kind(), Failure::DECLINED);
  *job.mutable_problem() = FakeGemm(8);
  job.mutable_unknown_fields()->AddVarint(999, 1);
  EXPECT_EQ(Run(absl::OkStatus).failure().kind(), Failure::DECLINED);
  EXPECT_THAT(measured_, testing::IsEmpty());
}

TEST_F(LeaseRunnerTest, SortsFailuresByWhoIsToBlame) {
  EXPECT_EQ(Run([] { return absl::UnimplementedError(""); }).failure().kind(), Failure::DECLINED);
  EXPECT_EQ(Run([] { return absl::ResourceExhaustedError(""); }).failure().kind(),
            Failure::OUT_OF_MEMORY);
  const Failure broken = Run([] { return absl::InternalError("not UTF-8: \xff"); }).failure();
  EXPECT_EQ(broken.kind(), Failure::BROKEN);
  EXPECT_EQ(broken.message(), "not UTF-8: ?");
}

TEST_F(LeaseRunnerTest, StopsAfterTheCurrentCandidate) {
  const v1::Completion completion = Run([&] {
    stop_.Notify();
    return absl::OkStatus();
  });
  EXPECT_EQ(completion.failure().kind(), Failure::DRAINING);
  EXPECT_THAT(measured_, testing::ElementsAre(0, 1));
}

TEST_F(LeaseRunnerTest, GivesUpAtTheDeadline) {
  const v1::Completion completion = Run([&] {
    now_ += absl::Seconds(60);
    return absl::OkStatus();
  });
  EXPECT_EQ(completion.failure().kind(), Failure::BROKEN);
  EXPECT_THAT(completion.failure().message(), testing::HasSubstr("deadline of 1m"));
}

TEST(BinaryCacheTest, LosesTheBinariesThatWereUsedLongestAgoAndNothingElse) {
  const ScratchDirectory directory;
  const auto make = [&](const std::string& name, time_t read_at, time_t written_at) {
    std::filesystem::path path = directory / name;
    std::ofstream(path) << "0123456789";
    const utimbuf times = {read_at, written_at};
    EXPECT_EQ(utime(path.c_str(), &times), 0);
    return path;
  };
  const auto kept = {make(ContentHash("new"), 30, 30), make(ContentHash("read"), 40, 10),
                     make("notes", 1, 1)};
  const auto removed = {make(ContentHash("old"), 20, 20),
                        make(ContentHash("torn") + ".aB3xYz", 5, 5)};
  TrimBinaryCache(directory / "", 25);
  for (const auto& path : kept) EXPECT_TRUE(std::filesystem::exists(path)) << path;
  for (const auto& path : removed) EXPECT_FALSE(std::filesystem::exists(path)) << path;
}

}  // namespace
}  // namespace tilesmith
