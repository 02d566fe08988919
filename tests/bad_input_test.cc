// Bad input gets an error that names its cause, and stores nothing.
#include <csignal>
#include <filesystem>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

class BadInputTest : public CommandFixture {
 protected:
  void ExpectRefusal(const std::string& arguments, const std::string& cause, int status = 1) {
    SCOPED_TRACE(arguments);
    const absl::Time start = absl::Now();
    const Outcome outcome = Run(arguments);
    EXPECT_LT(absl::Now() - start, absl::Seconds(10));
    EXPECT_EQ(outcome.status, status);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_THAT(outcome.out, IsEmpty());
  }
};

TEST_F(BadInputTest, ABadProblemIsRefusedBeforeADatabaseIsMade) {
  ExpectRefusal("tune gemm -8x8x8", "gemm.m: -8 is negative");
  ExpectRefusal("tune gemm 8x8x8 --batch -2", "gemm.batch: -2 is negative");
  ExpectRefusal("tune gemm 8x99999999999999999999x8", "n: \"99999999999999999999\" overflows");
  ExpectRefusal("tune gemm 8x8x4294967296", "gemm.k: 4294967296 is out of range");
  ExpectRefusal("tune gemm 2000000000x2000000000x2000000000", "overflows 64 bits");
  ExpectRefusal("tune gemm 8x8", "write MxNxK");
  ExpectRefusal("tune gemm 8x8x8 --dtype fp64", "dtype: unknown type \"fp64\"; use one of");
  ExpectRefusal("tune gemm 8x8x8 --device tpu", "unknown device \"tpu\"");
  ExpectRefusal("tune gemm 8x8x8 --device cuda:99", "cuda:99");
  ExpectRefusal("tune gemm 8x8x8 --device cpu --target h100", "h100 is not the target of cpu");
  EXPECT_FALSE(std::filesystem::exists("data"));
}

TEST_F(BadInputTest, BadUsageNamesTheOption) {
  ExpectRefusal("", "tune", 2);
  ExpectRefusal("tune gemm 8x8x8 --dtpye fp16", "--dtpye", 2);
  ExpectRefusal("tune gemm 8x8x8 --budget nan", "--budget: \"nan\" is no time", 2);
  ExpectRefusal("tune gemm 8x8x8 --db a --server unix:b", "excludes", 2);
  ExpectRefusal("tune", "give either one problem");
  ExpectRefusal("tune gemm 8x8x8 --file a.csv", "give either one problem");
}

TEST_F(BadInputTest, OneBadRowRefusesTheWholeFile) {
  WriteFile("a.csv", "m,n,k,dtype\n8,8,8,fp16\n8,8,8,fp\x1b[2J\n");
  ExpectRefusal("tune --file a.csv", "a.csv: line 3: dtype: unknown type \"fp\\033[2J\"");
  ExpectRefusal("tune --file b\x1b.csv", "b\\x1b.csv: cannot open it");
  EXPECT_FALSE(std::filesystem::exists("data"));
}

TEST_F(BadInputTest, AProblemTooBigForTheDeviceIsRefused) {
  ExpectRefusal("tune gemm 2000000x2000000x64 --device cpu", "too big for cpu");
  EXPECT_THAT(Results(), IsEmpty());
}

TEST_F(BadInputTest, AProblemTooBigFailsAloneAndKeepsItsLine) {
  WriteFile("a.csv", "name,m,n,k\nhuge,2000000,2000000,64\nsmall,8,8,8\n");
  const Outcome outcome = Run("tune --file a.csv --device cpu --json");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("a.csv: line 2 (huge): the problem is too big"));
  const std::vector<std::string> lines = absl::StrSplit(outcome.out, '\n', absl::SkipEmpty());
  EXPECT_THAT(lines, ElementsAre(StartsWith(R"({"name":"huge","error":{"code":8,)"),
                                 StartsWith(R"({"name":"small","target":"cpu")")));
  EXPECT_THAT(Results(), SizeIs(1));
}

TEST_F(BadInputTest, AMissingServerIsNamed) {
  for (const char* command :
       {"tune gemm 8x8x8", "results", "plan 1 --output plans", "worker --device cpu --wait 0.1"}) {
    ExpectRefusal(command + std::string(" --server unix:absent"),
                  "no server answers at unix:absent");
  }
  ExpectRefusal("results --server nowhere", "\"nowhere\" is no server address");
}

TEST_F(BadInputTest, ATargetThatIsUnknownOrNeverHadAWorkerIsRefused) {
  StartServer();
  for (const std::string& server : {std::string(" --db own.db"), " --server " + address()}) {
    ExpectRefusal("tune gemm 8x8x8 --target h9000" + server, "h9000");
    ExpectRefusal("tune gemm 8x8x8 --target rtx4090" + server, "rtx4090 has never had a worker");
    EXPECT_THAT(Results(server), IsEmpty());
  }
}

TEST_F(BadInputTest, AnUnknownFamilyIsNamed) {
  ExpectRefusal("tune gemm 8x8x8 --device cpu --families cpu,turbo", "turbo");
}

TEST_F(BadInputTest, WaitingForAWorkerThatHasLeftComesToAnEnd) {
  StartServer();
  Process& worker = StartWorker();
  worker.Signal(SIGTERM);
  ASSERT_EQ(worker.Wait().status, 0);
  ExpectRefusal("tune gemm 8x8x8 --target cpu --wait 0.3 --server " + address(),
                "the target cpu has had no worker for 300ms");
}

TEST_F(BadInputTest, AFileThatIsNoDatabaseIsLeftAsItWas) {
  const std::string notes(4096, 'x');
  WriteFile("notes.txt", notes);
  ExpectRefusal("tune gemm 8x8x8 --db notes.txt", "notes.txt");
  EXPECT_EQ(ReadFile("notes.txt"), notes);
}

TEST_F(BadInputTest, ReadingWhatIsNotThereMakesNothing) {
  ExpectRefusal("results --db typo.db", "typo.db does not exist");
  ExpectRefusal("plan 123 --output plans", "plan \"123\": ");
  ExpectRefusal("plan ../123 --output plans", "it is no plan's ID");
  EXPECT_FALSE(std::filesystem::exists("typo.db"));
  EXPECT_FALSE(std::filesystem::exists("plans"));
}

TEST_F(BadInputTest, ASecondServerOfOneDatabaseIsRefused) {
  StartServer("--db t.db");
  ExpectRefusal("serve --db t.db", "t.db");
}

TEST_F(BadInputTest, OutputThatCannotBeWrittenIsAnError) {
  const Outcome outcome = Start("tune gemm 0x8x8 --device cpu", Tilesmith(), "/dev/full").Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write to standard output"));
}

}  // namespace
}  // namespace tilesmith
