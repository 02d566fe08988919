// The C++ library and its example, against a real server and worker.
#include <csignal>
#include <vector>

#include "client/client.h"
#include "client/kernel.h"
#include "gmock/gmock.h"
#include "kernels/runtime/discovery.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

using ::testing::HasSubstr;

constexpr int kN = 5;
constexpr int kK = 7;

class LibraryTest : public CommandFixture {
 protected:
  LibraryTest() {
    StartServer();
    worker_ = &StartWorker();
    problem_.mutable_gemm()->set_m(3);
    problem_.mutable_gemm()->set_n(kN);
    problem_.mutable_gemm()->set_k(kK);
    problem_.mutable_gemm()->set_dtype(v1::FP32);
  }

  Client Connect() { return Client::Connect(address()).value(); }

  // A[i,*] = i + 1 and B[*,j] = j + 1.
  absl::StatusOr<std::vector<float>> Multiply(const Kernel& kernel, int64_t m) {
    std::vector<float> a(m * kK);
    std::vector<float> b(kK * kN);
    std::vector<float> c(m * kN);
    for (int64_t i = 0; i < m * kK; ++i) a[i] = 1 + (i - i % kK) / float{kK};
    for (int i = 0; i < kK * kN; ++i) b[i] = 1 + i % kN;
    const int64_t bytes = kernel.WorkspaceBytes({m}).value_or(0) + 1;
    const DeviceMemory workspace = cpu_->Allocate(bytes).value();
    absl::Status status = cpu_->Fill(workspace.get(), 0, bytes);
    status.Update(kernel.Launch({.operands = {a.data(), b.data(), c.data()},
                                 .sizes = {m},
                                 .workspace = workspace.get(),
                                 .workspace_bytes = bytes}));
    if (!status.ok()) return status;
    return c;
  }

  const std::unique_ptr<Device> cpu_ = OpenDevice("cpu").value();
  const v1::Scope scope_ = ScopeOf(cpu_->description());
  v1::Problem problem_;
  Process* worker_ = nullptr;
};

TEST_F(LibraryTest, TheExampleGetsTheRightProduct) {
  const Outcome outcome = Start(address() + " cpu", Example()).Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("The product is right on cpu"));
  EXPECT_EQ(Start("unix:absent cpu", Example()).Wait().status, 1);
}

TEST_F(LibraryTest, ARangesKernelTakesEverySizeInItAndNoOther) {
  problem_.mutable_range()->set_size("m");
  problem_.mutable_range()->set_min(2);
  problem_.mutable_range()->set_max(20);
  const absl::StatusOr<v1::Answer> answer = Connect().Tune(scope_, problem_, kTestPatience);
  ASSERT_TRUE(answer.ok()) << answer.status();
  EXPECT_GT(answer->intervals_size(), 1);
  const absl::StatusOr<Kernel> kernel = Kernel::Load(Connect(), *cpu_, *answer);
  ASSERT_TRUE(kernel.ok()) << kernel.status();

  for (int m = 2; m <= 20; ++m) {
    std::vector<float> expected;
    for (int row = 1; row <= m; ++row) {
      for (int column = 1; column <= kN; ++column) expected.push_back(kK * row * column);
    }
    EXPECT_EQ(Multiply(*kernel, m).value(), expected);
  }
  EXPECT_THAT(Multiply(*kernel, 1).status().message(), HasSubstr("m is 1, but"));
  EXPECT_THAT(Multiply(*kernel, 21).status().message(), HasSubstr("m is 21, but"));
}

TEST_F(LibraryTest, LookupPredictsUntilTuneHasMeasured) {
  v1::LookupRequest request;
  *request.mutable_scope() = scope_;
  *request.add_queries()->mutable_problem() = problem_;
  const Client client = Connect();
  const v1::Answer guess = client.Lookup(request).value().replies(0).answer();
  EXPECT_EQ(guess.source(), v1::Answer::PREDICTED);
  EXPECT_THAT(Kernel::Load(client, *cpu_, guess).status().message(), HasSubstr("has no plan"));

  const v1::Answer measured = client.Tune(scope_, problem_, kTestPatience).value();
  const v1::Answer stored = client.Lookup(request).value().replies(0).answer();
  EXPECT_EQ(stored.source(), v1::Answer::MEASURED);
  EXPECT_EQ(stored.plan_id(), measured.plan_id());
}

TEST_F(LibraryTest, TuneReturnsAProblemsErrorAndKeepsItsDeadline) {
  worker_->Signal(SIGSTOP);
  EXPECT_EQ(Connect().Tune(scope_, problem_, absl::Milliseconds(300)).status().code(),
            absl::StatusCode::kDeadlineExceeded);
  problem_.mutable_gemm()->set_k(-1);
  EXPECT_EQ(Connect().Tune(scope_, problem_, kTestPatience).status().code(),
            absl::StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace tilesmith
