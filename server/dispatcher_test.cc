#include "server/dispatcher.h"

#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/limits.h"
#include "storage/scratch_directory.h"
#include "tuner/worker/fake_tuner.h"

namespace tilesmith {
namespace {

using Failure = v1::Completion::Failure;
using testing::HasSubstr;

struct Caller final : JobListener {
  const Demand& demand() const override { return wants; }
  void OnProgress(int, const v1::Progress&) override { ++progress_events; }
  void OnOutcome(int, absl::StatusOr<v1::Answer> last) override {
    EXPECT_FALSE(outcome.has_value());
    outcome = std::move(last);
  }

  bool waiting() const { return !outcome.has_value(); }
  const v1::Answer& answer() const { return outcome.value().value(); }
  absl::Status error() const { return outcome.value().status(); }

  Demand wants;
  int progress_events = 0;
  std::optional<absl::StatusOr<v1::Answer>> outcome;
};

struct Hand {
  Dispatcher::WorkerId id = 0;
  std::optional<v1::Lease> lease;
};

Demand WithBudget(double seconds) { return {"h100", std::nullopt, {}, seconds, false}; }

// A dispatcher on a real database, with a clock that moves only when told to.
class DispatcherTest : public testing::Test {
 protected:
  struct Process {
    std::unique_ptr<Store> store;
    std::function<absl::Time()> now;
    Index index;
    Fleet fleet;
    Dispatcher dispatcher{*store, index, fleet, now};
  };

  DispatcherTest() { Restart(); }

  // As after a kill: the dispatcher gets no warning.
  void Restart() {
    process_.reset();
    process_.reset(new Process{Store::Open(path_).value(), [this] { return now_; }});
    ASSERT_TRUE(dispatcher().Load().ok());
  }

  Dispatcher& dispatcher() { return process_->dispatcher; }
  std::vector<StoredJob> StoredJobs() { return process_->store->reader().Jobs().value(); }

  void Pass(absl::Duration time) {
    now_ += time;
    dispatcher().Advance();
  }

  std::shared_ptr<Caller> Ask(int m, Demand demand = WithBudget(10)) {
    auto caller = std::make_shared<Caller>();
    caller->wants = std::move(demand);
    dispatcher().Submit(caller, {{0, FakeGemm(m)}});
    dispatcher().Advance();
    return caller;
  }

  // A worker that has registered and is ready.
  std::shared_ptr<Hand> Hire() {
    v1::Registration registration;
    *registration.mutable_device() = FakeDevice();
    registration.add_families("hopper");
    auto hand = std::make_shared<Hand>();
    hand->id = dispatcher()
                   .Join(registration, [hand](const v1::Lease& lease) { hand->lease = lease; })
                   .value();
    Ready(*hand);
    return hand;
  }

  void Ready(Hand& hand) {
    hand.lease.reset();
    dispatcher().Ready(hand.id);
    dispatcher().Advance();
  }

  void Begin(const Hand& hand) {
    v1::Heartbeat heartbeat;
    heartbeat.set_token(hand.lease.value().token());
    heartbeat.mutable_progress()->set_measured(1);
    dispatcher().Heartbeat(hand.id, heartbeat);
  }

  void Complete(Hand& hand, v1::Completion completion) {
    completion.set_token(hand.lease.value().token());
    *completion.mutable_job() = hand.lease->job();
    ASSERT_TRUE(dispatcher().Complete(hand.id, completion).ok());
    Ready(hand);
  }

  void Report(Hand& hand, double us, bool partial = false) {
    v1::Completion completion;
    AddWinner(*completion.mutable_report(), "hopper", us, static_cast<int>(us));
    completion.mutable_report()->set_partial(partial);
    Complete(hand, completion);
  }

  void Fail(Hand& hand, Failure::Kind kind) {
    v1::Completion completion;
    completion.mutable_failure()->set_kind(kind);
    completion.mutable_failure()->set_message("the reason");
    Complete(hand, completion);
  }

  ScratchDirectory directory_;
  const std::filesystem::path path_ = directory_ / "t.db";
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
  std::unique_ptr<Process> process_;
};

TEST_F(DispatcherTest, CallersOfOneProblemShareOneJob) {
  const auto first = Hire();
  const auto second = Hire();
  const auto callers = {Ask(8), Ask(8)};
  EXPECT_FALSE(second->lease.has_value());
  EXPECT_EQ(StoredJobs().size(), 1);
  Begin(*first);
  Report(*first, 10);
  for (const auto& caller : callers) {
    EXPECT_EQ(caller->progress_events, 1);
    EXPECT_FALSE(caller->answer().cached());
  }
  EXPECT_TRUE(StoredJobs().empty());
  EXPECT_TRUE(Ask(8)->answer().cached());
}

TEST_F(DispatcherTest, JobsOutliveCallersAndRestartsInOrder) {
  Ask(8);
  Ask(16);
  Restart();
  const auto caller = Ask(16);
  EXPECT_EQ(StoredJobs().size(), 2);
  const auto hand = Hire();
  EXPECT_EQ(hand->lease.value().job().problem().gemm().m(), 8);
  Report(*hand, 10);
  EXPECT_EQ(ConfigName(hand->lease.value().job().hints().at(0)), "hopper tile=10");
  Report(*hand, 20);
  EXPECT_EQ(caller->answer().latency().us(), 20);
}

TEST_F(DispatcherTest, TheFirstReportWinsAndALaterOneAddsMeasurements) {
  const auto slow = Hire();
  const auto other = Hire();
  const auto caller = Ask(8);
  const absl::Duration allowed = absl::Seconds(slow->lease.value().deadline_seconds());
  Begin(*slow);
  Pass(allowed - absl::Seconds(1));
  Begin(*slow);
  EXPECT_FALSE(other->lease.has_value());
  Pass(absl::Seconds(2));
  EXPECT_NE(other->lease.value().token(), slow->lease->token());

  Report(*slow, 20);
  Report(*other, 10);
  EXPECT_EQ(caller->answer().latency().us(), 20);
  EXPECT_EQ(Ask(8)->answer().latency().us(), 20);
  const Page page = process_->store->reader().List({.with_measurements = true}).value();
  EXPECT_EQ(page.entries.at(0).measurements.size(), 2);
}

TEST_F(DispatcherTest, ALargerBudgetResumesAPartialSearch) {
  const auto hand = Hire();
  const auto hasty = Ask(8, WithBudget(0.1));
  const auto patient = Ask(8, WithBudget(5));
  Report(*hand, 20, /*partial=*/true);
  EXPECT_TRUE(hasty->answer().partial());
  EXPECT_TRUE(Ask(8, WithBudget(0.1))->answer().cached());
  EXPECT_TRUE(patient->waiting());

  EXPECT_EQ(hand->lease.value().job().budget_seconds(), 5);
  EXPECT_EQ(hand->lease->job().earlier().at(0).latency().us(), 20);
  Report(*hand, 30);
  EXPECT_FALSE(patient->answer().partial());
  EXPECT_EQ(patient->answer().latency().us(), 20);
  EXPECT_TRUE(Ask(8, WithBudget(1000))->answer().cached());
}

TEST_F(DispatcherTest, AJobThatKeepsBreakingIsParkedForAWhile) {
  auto hand = Hire();
  const auto caller = Ask(8);
  Begin(*hand);
  dispatcher().Leave(hand->id);
  hand = Hire();
  Fail(*hand, Failure::BROKEN);
  EXPECT_TRUE(caller->waiting());
  Fail(*hand, Failure::BROKEN);
  EXPECT_THAT(caller->error().message(), HasSubstr("the reason"));

  Restart();
  hand = Hire();
  EXPECT_THAT(Ask(8)->error().message(), HasSubstr("parked"));
  EXPECT_EQ(dispatcher().Advance(), now_ + kParkingTime);
  Pass(kParkingTime);
  EXPECT_FALSE(hand->lease.has_value());
  EXPECT_TRUE(Ask(8)->waiting());
  EXPECT_TRUE(hand->lease.has_value());
}

TEST_F(DispatcherTest, DrainingMemoryWaitingAndStoppingCostNoAttempt) {
  const auto hand = Hire();
  const auto caller = Ask(8);
  Fail(*hand, Failure::DRAINING);
  Fail(*hand, Failure::OUT_OF_MEMORY);
  EXPECT_FALSE(hand->lease.has_value());
  Pass(kMemoryRetryPause);
  Pass(absl::Hours(1));
  Ready(*hand);
  Begin(*hand);
  dispatcher().Stop();
  dispatcher().Leave(hand->id);
  EXPECT_TRUE(caller->waiting());
  EXPECT_EQ(StoredJobs().at(0).attempts, 0);
}

TEST_F(DispatcherTest, LastingLackOfMemoryIsReported) {
  const auto hand = Hire();
  const auto caller = Ask(8);
  for (int retry = 0; retry <= kMaxMemoryRetries; ++retry) {
    Fail(*hand, Failure::OUT_OF_MEMORY);
    Pass(kMemoryRetryPause);
  }
  EXPECT_TRUE(absl::IsResourceExhausted(caller->error()));
  EXPECT_TRUE(StoredJobs().empty());
}

TEST_F(DispatcherTest, AJobIsRefusedOnceEveryWorkerHasDeclinedIt) {
  const auto first = Hire();
  const auto second = Hire();
  const auto caller = Ask(8);
  Fail(*first, Failure::DECLINED);
  EXPECT_FALSE(first->lease.has_value());
  Fail(*second, Failure::DECLINED);
  EXPECT_EQ(caller->error(), absl::UnimplementedError("the reason"));
  EXPECT_TRUE(StoredJobs().empty());
}

TEST_F(DispatcherTest, AJobIsRefusedWhenItsLastHopeLeaves) {
  const auto first = Hire();
  const auto second = Hire();
  const auto caller = Ask(8);
  Fail(*first, Failure::DECLINED);
  dispatcher().Leave(second->id);
  dispatcher().Advance();
  Fail(*first, Failure::DECLINED);
  EXPECT_TRUE(absl::IsUnimplemented(caller->error()));
}

TEST_F(DispatcherTest, AFamilyThatNoWorkerHasIsRefused) {
  Demand demand = WithBudget(10);
  demand.families = {"cpu"};
  const auto early = Ask(8, demand);
  EXPECT_TRUE(early->waiting());
  Hire();
  EXPECT_THAT(early->error().message(), HasSubstr("choose among hopper"));
  EXPECT_TRUE(absl::IsFailedPrecondition(Ask(8, demand)->error()));
  EXPECT_TRUE(StoredJobs().empty());
}

TEST_F(DispatcherTest, ASearchWithNoWinnerIsAnErrorAndIsNotCached) {
  const auto hand = Hire();
  const auto caller = Ask(8);
  v1::Completion completion;
  completion.mutable_report()->add_measurements()->set_outcome(v1::Measurement::HUNG);
  Complete(*hand, completion);
  EXPECT_THAT(caller->error().message(), HasSubstr("HUNG"));
  EXPECT_TRUE(Ask(8)->waiting());
  EXPECT_TRUE(hand->lease.has_value());
}

TEST_F(DispatcherTest, ACallerThatCannotRunThePlanIsToldSoWithoutASecondSearch) {
  const auto hand = Hire();
  Demand old_driver = WithBudget(10);
  old_driver.stack = FakeDevice(11000).stack();
  const auto caller = Ask(8, old_driver);
  v1::Completion completion;
  v1::Winner& winner = AddWinner(*completion.mutable_report(), "hopper", 10);
  winner.mutable_plan()->mutable_least_stack()->set_driver_version(12000);
  Complete(*hand, completion);
  EXPECT_THAT(caller->error().message(), HasSubstr("scope.stack"));
  EXPECT_EQ(Ask(8, old_driver)->error(), caller->error());
  EXPECT_FALSE(hand->lease.has_value());
}

TEST_F(DispatcherTest, ABadReportCostsAnAttempt) {
  const auto hand = Hire();
  const auto caller = Ask(8);
  Report(*hand, -1);
  EXPECT_TRUE(caller->waiting());
  EXPECT_EQ(StoredJobs().at(0).attempts, 1);
}

TEST_F(DispatcherTest, NothingIsAnsweredWithoutItsCommit) {
  const auto hand = Hire();
  const auto caller = Ask(8);
  const auto outside = sql::Connection::Open(path_, sql::Connection::Mode::kReadWrite).value();
  ASSERT_TRUE(outside
                  ->RunScript("CREATE TRIGGER refuse BEFORE INSERT ON plans "
                              "BEGIN SELECT RAISE(ABORT, 'no room'); END")
                  .ok());
  Report(*hand, 10);
  EXPECT_THAT(caller->error().message(), HasSubstr("no room"));
  EXPECT_TRUE(Ask(8)->waiting());
}

TEST_F(DispatcherTest, SeededFaultsAndRestartsLoseNoAnswerAndStrandNoCaller) {
  std::mt19937 random(1);
  std::vector<std::shared_ptr<Hand>> hands = {Hire(), Hire(), Hire()};
  std::multimap<int, std::shared_ptr<Caller>> callers;
  for (int step = 0; step < 600; ++step) {
    std::shared_ptr<Hand>& hand = hands[random() % hands.size()];
    const unsigned dice = random() % 20;
    if (dice < 7) {
      const int m = 1 + step / 8 + static_cast<int>(random() % 4);
      callers.emplace(m, Ask(m));
    } else if (dice == 7) {
      Pass(absl::Minutes(2));
    } else if (dice == 8) {
      dispatcher().Leave(hand->id);
      hand = Hire();
    } else if (dice == 9) {
      Restart();
      hands = {Hire(), Hire(), Hire()};
      for (auto& [m, caller] : callers) {
        if (caller->waiting()) caller = Ask(m);
      }
    } else if (hand->lease.has_value() && dice < 13) {
      Begin(*hand);
    } else if (hand->lease.has_value() && dice < 18) {
      Fail(*hand, static_cast<Failure::Kind>(random() % Failure::Kind_ARRAYSIZE));
    } else if (hand->lease.has_value()) {
      Report(*hand, 1 + step);
    }
  }
  for (int round = 0; round < 200 && !StoredJobs().empty(); ++round) {
    for (const auto& hand : hands) {
      if (hand->lease.has_value()) Report(*hand, 1000);
    }
    Pass(absl::Minutes(1));
  }
  EXPECT_TRUE(StoredJobs().empty());

  Restart();
  int answered = 0;
  for (const auto& [m, caller] : callers) {
    ASSERT_FALSE(caller->waiting()) << m;
    if (!caller->error().ok()) continue;
    ++answered;
    EXPECT_EQ(Ask(m)->answer().plan_id(), caller->answer().plan_id());
  }
  EXPECT_GT(answered, 100);
}

}  // namespace
}  // namespace tilesmith
