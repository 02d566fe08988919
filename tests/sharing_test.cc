// Several commands on one database, with no server set up for them.
#include <csignal>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "proto/identity.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

using ::testing::SizeIs;

using SharingTest = CommandFixture;

TEST_F(SharingTest, EightCommandsAtOnceTuneAProblemOnce) {
  std::vector<Process*> commands(8);
  for (Process*& command : commands) command = &Start("tune gemm 256x256x256 --device cpu --json");
  // Two searches would never agree on both of these.
  std::set<std::pair<double, double>> searches;
  for (Process* command : commands) {
    const v1::Answer answer = AnswersOf(command->Wait()).at(0);
    searches.emplace(answer.latency().us(), answer.tune_seconds());
  }
  EXPECT_THAT(searches, SizeIs(1));

  const std::vector<StoredResult> results = Results();
  ASSERT_THAT(results, SizeIs(1));
  std::set<std::string> configs;
  for (const v1::Measurement& measurement : results[0].measurements()) {
    EXPECT_TRUE(configs.insert(ConfigName(measurement.config())).second) << "It was measured twice";
  }
  EXPECT_GT(configs.size(), 1);
}

TEST_F(SharingTest, EightCommandsWithTheirOwnProblemsAllFinish) {
  std::vector<Process*> commands;
  for (int m = 1; m <= 8; ++m) {
    commands.push_back(&Start(absl::StrCat("tune gemm ", m, "x32x32 --device cpu --json")));
  }
  for (int m = 1; m <= 8; ++m) {
    EXPECT_EQ(AnswersOf(commands[m - 1]->Wait()).at(0).flops().dense(), 2 * m * 32 * 32);
  }
  EXPECT_THAT(Results(), SizeIs(8));
}

TEST_F(SharingTest, ACommandBringsAWorkerToAServerThatHasNone) {
  StartServer();
  EXPECT_FALSE(Tune("gemm 8x8x8").at(0).cached());
  EXPECT_THAT(Results("--server " + address()), SizeIs(1));
}

// The parameter is the signal that ends the server.
class TakeOverTest : public CommandFixture, public testing::WithParamInterface<int> {
 protected:
  // Starts a `tune` whose second problem must wait, since the only worker is stopped.
  Process& StartWaitingTune(const std::string& arguments) {
    worker_ = &StartWorker();
    worker_->Signal(SIGSTOP);
    WriteFile("a.csv", "name,m,n,k\nempty,0,8,8\nwaits,8,8,8\n");
    Process& tune =
        Start("tune --file a.csv --device cpu --json " + arguments, Tilesmith(), "a.out");
    EXPECT_TRUE(Eventually([] { return absl::StrContains(ReadFile("a.out"), "empty"); }));
    return tune;
  }

  static void End(Process& server) {
    server.Signal(GetParam());
    server.Wait();
  }

  void ExpectBothAnswers(Process& tune) {
    const std::vector<v1::Answer> answers = AnswersOf(tune.Wait());
    ASSERT_THAT(answers, SizeIs(2));
    EXPECT_EQ(answers[1].name(), "waits");
    EXPECT_EQ(answers[1].source(), v1::Answer::MEASURED);
    EXPECT_THAT(Results(), SizeIs(1));
  }

  Process* worker_ = nullptr;
};

TEST_P(TakeOverTest, AWaitingCommandBecomesTheServer) {
  Process& server = StartServer();
  Process& tune = StartWaitingTune("");
  End(server);
  ExpectBothAnswers(tune);
}

TEST_P(TakeOverTest, AClientAndAWorkerOutlastARestartOfTheirServer) {
  Process& server = StartServer();
  Process& tune = StartWaitingTune("--server " + address());
  End(server);
  StartServer();
  worker_->Signal(SIGCONT);
  ExpectBothAnswers(tune);
}

INSTANTIATE_TEST_SUITE_P(EndedOrKilled, TakeOverTest, testing::Values(SIGTERM, SIGKILL));

}  // namespace
}  // namespace tilesmith
