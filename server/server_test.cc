// The server and real workers over gRPC, with fake tuners.
#include "server/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <fstream>
#include <list>
#include <thread>

#include "absl/synchronization/notification.h"
#include "client/client.h"
#include "gmock/gmock.h"
#include "google/protobuf/unknown_field_set.h"
#include "grpcpp/channel.h"
#include "gtest/gtest.h"
#include "proto/tuning_service.grpc.pb.h"
#include "server/addresses.h"
#include "server/allowance.h"
#include "server/limits.h"
#include "storage/scratch_directory.h"
#include "tests/process.h"
#include "tuner/worker/fake_tuner.h"
#include "tuner/worker/worker.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;
using Stub = v1::TuningService::Stub;
using Event = v1::TuneResponse;
using testing::HasSubstr;

template <typename Request>
Request RequestFor(const std::vector<v1::Problem>& problems, const std::string& target = "h100") {
  Request request;
  request.mutable_scope()->set_target(target);
  for (const v1::Problem& problem : problems) {
    v1::Query& query = *request.add_queries();
    query.set_name(std::to_string(request.queries_size() - 1));
    *query.mutable_problem() = problem;
  }
  return request;
}

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  return OpenChannel(address, {});
}

// Holds a tuner at its first candidate.
struct Gate {
  absl::Status Pass() {
    if (!reached.HasBeenNotified()) reached.Notify();
    open.WaitForNotification();
    return absl::OkStatus();
  }

  absl::Notification reached;
  absl::Notification open;
};

// One call of Tune.
class Tuning {
 public:
  Tuning(Stub& stub, const v1::TuneRequest& request) : reader_(stub.Tune(&context_, request)) {}

  // Reads the stream into `events`, by query.
  grpc::Status Finish() {
    for (Event event; reader_->Read(&event);) events[event.index()].push_back(event);
    return reader_->Finish();
  }

  void Cancel() { context_.TryCancel(); }

  std::map<int, std::vector<Event>> events;

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<Event>> reader_;
};

class ServerTest : public testing::Test {
 protected:
  ServerTest() { Restart(); }

  void Restart() {
    server_.reset();
    server_ = Server::Start({database_, {"127.0.0.1:0"}}).value();
    stub_ = v1::TuningService::NewStub(Connect(server_->owner_address()));
  }

  std::unique_ptr<Worker> Hire(FakeTuner& tuner) {
    return Worker::Start(tuner, {.server_address = server_->owner_address()}).value();
  }

  // Each query's last event.
  std::vector<Event> Tune(const std::vector<v1::Problem>& problems) {
    Tuning tuning(*stub_, RequestFor<v1::TuneRequest>(problems));
    EXPECT_EQ(tuning.Finish().error_message(), "");
    std::vector<Event> last;
    last.reserve(problems.size());
    for (const auto& [index, events] : tuning.events) last.push_back(events.back());
    return last;
  }

  grpc::Status Refusal(const v1::TuneRequest& request) { return Tuning(*stub_, request).Finish(); }

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request, grpc::StatusCode expected = grpc::OK) {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = (*stub_.*method)(&context, request, &response);
    EXPECT_EQ(status.error_code(), expected) << status.error_message();
    return response;
  }

  v1::Answer Lookup(const v1::Problem& problem) {
    return Call(&Stub::Lookup, RequestFor<v1::LookupRequest>({problem})).replies().at(0).answer();
  }

  v1::Executable Fetch(const std::string& plan_id, grpc::StatusCode expected = grpc::OK) {
    v1::GetPlanRequest request;
    request.set_plan_id(plan_id);
    return Call(&Stub::GetPlan, request, expected).executable();
  }

  Client Library() { return Client::Connect(server_->owner_address()).value(); }
  v1::GetStatusResponse Status() { return Library().GetStatus().value(); }

  int StoredResults() { return Call(&Stub::ListResults, v1::ListResultsRequest()).results_size(); }

  ScratchDirectory directory_;
  const fs::path database_ = directory_ / "a b.db";
  std::unique_ptr<Server> server_;
  std::unique_ptr<Stub> stub_;
  FakeTuner tuner_;
};

TEST_F(ServerTest, PredictsThenMeasuresThenAnswersFromTheCacheAcrossARestart) {
  EXPECT_EQ(Lookup(FakeGemm(8)).source(), v1::Answer::PREDICTED);
  auto worker = Hire(tuner_);
  Tuning tuning(*stub_, RequestFor<v1::TuneRequest>({FakeGemm(8)}));
  ASSERT_TRUE(tuning.Finish().ok());
  const std::vector<Event>& events = tuning.events.at(0);
  ASSERT_GE(events.size(), 3);
  EXPECT_EQ(events.front().predicted().source(), v1::Answer::PREDICTED);
  EXPECT_EQ(events[events.size() - 2].progress().measured(), 2);
  const v1::Answer& answer = events.back().answer();
  EXPECT_EQ(answer.source(), v1::Answer::MEASURED);
  EXPECT_EQ(answer.name(), "0");
  EXPECT_EQ(answer.flops().dense(), 2 * 8 * 64 * 64);
  EXPECT_FALSE(answer.cached());

  worker.reset();
  Restart();
  EXPECT_TRUE(Tune({FakeGemm(8)}).at(0).answer().cached());
  EXPECT_EQ(Lookup(FakeGemm(8)).plan_id(), answer.plan_id());
  EXPECT_EQ(Lookup(FakeGemm(8)).name(), "0");
  EXPECT_EQ(Fetch(answer.plan_id()).binaries().at(0).code(), "hopper tile=1");
  EXPECT_EQ(tuner_.jobs().size(), 1);
}

TEST_F(ServerTest, ManyCallersAtOnceTuneEachProblemOnce) {
  const auto workers = std::array{Hire(tuner_), Hire(tuner_)};
  std::vector<v1::Problem> problems;
  for (int m = 1; m <= 40; ++m) problems.push_back(FakeGemm(m));
  std::array<std::thread, 8> callers;
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      EXPECT_EQ(std::ranges::count_if(Tune(problems), &Event::has_answer), problems.size());
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(tuner_.jobs().size(), problems.size());
}

TEST_F(ServerTest, ARangeIsADispatchTableThatSharesItsIntervals) {
  const auto worker = Hire(tuner_);
  v1::Problem problem = FakeGemm(0);
  problem.mutable_range()->set_size("m");
  problem.mutable_range()->set_min(1);
  problem.mutable_range()->set_max(16);
  ASSERT_TRUE(Tune({problem}).at(0).has_answer());
  problem.mutable_range()->set_max(64);
  EXPECT_EQ(Lookup(problem).source(), v1::Answer::PREDICTED);

  const v1::Answer table = Tune({problem}).at(0).answer();
  EXPECT_EQ(table.source(), v1::Answer::MEASURED);
  EXPECT_FALSE(table.cached());
  EXPECT_EQ(table.intervals_size(), tuner_.jobs().size());
  int64_t next = 1;
  for (const v1::Answer::Interval& interval : table.intervals()) {
    EXPECT_EQ(interval.range().min(), std::exchange(next, interval.range().max() + 1));
    EXPECT_EQ(interval.answer().cached(), interval.range().max() <= 16);
  }
  EXPECT_EQ(next, 65);
}

TEST_F(ServerTest, BadHugeAndEmptyProblemsReachNoWorkerAndStoreNothing) {
  const auto worker = Hire(tuner_);
  v1::Problem newer = FakeGemm(8);
  newer.mutable_gemm()->mutable_unknown_fields()->AddVarint(999, 1);
  const std::vector<Event> last =
      Tune({FakeGemm(-1), newer, FakeGemm(1 << 20, 1 << 20), FakeGemm(0)});
  EXPECT_THAT(last.at(0).error().message(), HasSubstr("negative"));
  EXPECT_EQ(last.at(1).error().code(), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(last.at(2).error().code(), grpc::RESOURCE_EXHAUSTED);
  const v1::Plan empty = Fetch(last.at(3).answer().plan_id()).plan();
  EXPECT_EQ(empty.target(), "h100");
  EXPECT_TRUE(empty.steps().empty());
  EXPECT_TRUE(tuner_.jobs().empty());
  EXPECT_EQ(StoredResults(), 0);
}

TEST_F(ServerTest, BadRequestsAreRefusedWhole) {
  const auto good = RequestFor<v1::TuneRequest>({FakeGemm(8)});
  EXPECT_THAT(Refusal(good).error_message(), HasSubstr("never had a worker"));
  const auto worker = Hire(tuner_);
  const auto code_with = [&](const std::function<void(v1::TuneRequest&)>& change) {
    v1::TuneRequest request = good;
    change(request);
    return Refusal(request).error_code();
  };
  EXPECT_EQ(code_with([](auto& r) { r.mutable_scope()->set_target("h9"); }), grpc::NOT_FOUND);
  EXPECT_EQ(code_with([](auto& r) { r.clear_scope(); }), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(code_with([](auto& r) { r.mutable_scope()->add_families("x"); }),
            grpc::INVALID_ARGUMENT);
  EXPECT_EQ(code_with([](auto& r) { r.set_budget_seconds(NAN); }), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(code_with([](auto& r) { r.mutable_unknown_fields()->AddVarint(999, 1); }),
            grpc::INVALID_ARGUMENT);
  EXPECT_EQ(
      code_with([](auto& r) { r.add_queries()->set_name(std::string(kMaxNameBytes + 1, 'x')); }),
      grpc::RESOURCE_EXHAUSTED);
  EXPECT_EQ(
      Refusal(RequestFor<v1::TuneRequest>(std::vector(kMaxQueries + 1, FakeGemm(8)))).error_code(),
      grpc::RESOURCE_EXHAUSTED);
  Fetch("no such plan", grpc::NOT_FOUND);
  Fetch(std::string(32, '0'), grpc::NOT_FOUND);
  Fetch(std::string(kMaxMessageBytes, '0'), grpc::RESOURCE_EXHAUSTED);
  EXPECT_TRUE(tuner_.jobs().empty());
}

TEST_F(ServerTest, ListsResultsByFamilyInPages) {
  const auto worker = Hire(tuner_);
  Tune({FakeGemm(1), FakeGemm(2), FakeGemm(3)});
  v1::ListResultsRequest request;
  request.set_family("cublaslt");
  request.set_page_size(2);
  request.set_with_measurements(true);
  request.set_page_token(Call(&Stub::ListResults, request).next_page_token());
  const v1::ListResultsResponse last = Call(&Stub::ListResults, request);
  ASSERT_EQ(last.results_size(), 1);
  EXPECT_EQ(last.results(0).problem().gemm().m(), 3);
  EXPECT_EQ(last.results(0).answer().latency().us(), 12);
  EXPECT_EQ(last.results(0).measurements_size(), 2);
  EXPECT_EQ(last.next_page_token(), "");
  request.set_page_token("nonsense");
  Call(&Stub::ListResults, request, grpc::INVALID_ARGUMENT);
}

TEST_F(ServerTest, ATargetStaysTunableWithoutItsWorker) {
  const auto h100 = [&] {
    const v1::ListTargetsResponse response = Call(&Stub::ListTargets, v1::ListTargetsRequest());
    for (const auto& entry : response.targets()) {
      if (entry.target().name() == "h100") return std::pair(entry.tunable(), entry.live_workers());
    }
    return std::pair(false, -1);
  };
  EXPECT_EQ(h100(), std::pair(false, 0));
  auto worker = Hire(tuner_);
  EXPECT_EQ(h100(), std::pair(true, 1));
  worker.reset();
  Restart();
  EXPECT_EQ(h100(), std::pair(true, 0));
}

TEST_F(ServerTest, AWorkerDeliversItsReportToTheNextServer) {
  Gate gate;
  FakeTuner tuner([&] { return gate.Pass(); });
  const auto worker = Hire(tuner);
  const auto old_stub = std::move(stub_);
  Tuning tuning(*old_stub, RequestFor<v1::TuneRequest>({FakeGemm(8)}));
  gate.reached.WaitForNotification();
  Restart();
  EXPECT_EQ(tuning.Finish().error_code(), grpc::UNAVAILABLE);
  gate.open.Notify();
  EXPECT_TRUE(Tune({FakeGemm(8)}).at(0).has_answer());
  EXPECT_EQ(tuner.jobs().size(), 1);
}

TEST_F(ServerTest, AJobOutlivesItsCallerAndAStoppedWorker) {
  Gate gate;
  FakeTuner first([&] { return gate.Pass(); });
  auto worker = Hire(first);
  Tuning tuning(*stub_, RequestFor<v1::TuneRequest>({FakeGemm(8)}));
  gate.reached.WaitForNotification();
  tuning.Cancel();
  EXPECT_EQ(tuning.Finish().error_code(), grpc::CANCELLED);
  worker->Stop();
  gate.open.Notify();
  worker.reset();
  EXPECT_EQ(StoredResults(), 0);

  worker = Hire(tuner_);
  EXPECT_TRUE(Eventually([&] { return Lookup(FakeGemm(8)).source() == v1::Answer::MEASURED; }));
}

TEST_F(ServerTest, ADrainingWorkerFinishesItsJobAndTakesNoOther) {
  Gate gate;
  FakeTuner tuner([&] { return gate.Pass(); });
  auto worker = Worker::Start(tuner, {.server_address = server_->owner_address(),
                                      .drain_time = absl::Hours(1)})
                    .value();
  Tuning tuning(*stub_, RequestFor<v1::TuneRequest>({FakeGemm(8), FakeGemm(16)}));
  gate.reached.WaitForNotification();
  worker->Stop();
  gate.open.Notify();
  worker.reset();
  EXPECT_EQ(StoredResults(), 1);
  EXPECT_EQ(tuner.jobs().size(), 1);
}

TEST_F(ServerTest, ACancelledCallEndsASearchThatNobodyElseWants) {
  std::atomic<int> candidates = 0;
  FakeTuner tuner([&] {
    // The first search outlasts the call, and the revocation's way to the worker.
    if (candidates++ == 0) {
      Eventually([&] { return Status().events().at("job_dropped") == 1; });
      absl::SleepFor(absl::Milliseconds(500));
    }
    return absl::OkStatus();
  });
  const auto worker = Hire(tuner);
  auto request = RequestFor<v1::TuneRequest>({FakeGemm(8)});
  request.set_cancel_with_call(true);
  Tuning tuning(*stub_, request);
  ASSERT_TRUE(Eventually([&] { return candidates > 0; }));
  tuning.Cancel();
  EXPECT_TRUE(Tune({FakeGemm(16)}).at(0).has_answer());
  EXPECT_EQ(candidates, 3);
  EXPECT_EQ(StoredResults(), 1);
}

TEST_F(ServerTest, AfterAnUpgradeAStaleAnswerIsMeasuredAgainAndItsRegressionReported) {
  auto worker = Hire(tuner_);
  Tune({FakeGemm(8), FakeGemm(16)});
  FakeTuner upgraded(absl::OkStatus, FakeDevice(14000), /*us=*/11);
  worker = Hire(upgraded);
  ASSERT_TRUE(Eventually([&] { return Lookup(FakeGemm(8)).source() == v1::Answer::STALE; }));
  EXPECT_EQ(Tune({FakeGemm(8)}).at(0).answer().source(), v1::Answer::STALE);
  ASSERT_TRUE(Eventually([&] { return Lookup(FakeGemm(8)).source() == v1::Answer::MEASURED; }));
  EXPECT_EQ(Lookup(FakeGemm(8)).latency().us(), 11);
  EXPECT_EQ(upgraded.jobs().size(), 1);
  const auto old_stack = Status().targets().at(0).stacks().at(0);
  EXPECT_TRUE(old_stack.stale());
  EXPECT_EQ(old_stack.results(), 2);

  worker.reset();
  Restart();
  const v1::GetStatusResponse status = Status();
  ASSERT_EQ(status.regression_count(), 1);
  EXPECT_EQ(status.regressions(0).problem().gemm().m(), 8);
  EXPECT_EQ(status.regressions(0).us(), 11);
  EXPECT_EQ(status.regressions(0).earlier_stack(), old_stack.stack());
}

TEST(AllowanceTest, RefusesWhatIsNotLeftAndTakesBackWhatIsDone) {
  Allowance allowance(10, "things");
  auto most = allowance.Take(7);
  EXPECT_TRUE(absl::IsResourceExhausted(allowance.Take(4).status()));
  EXPECT_TRUE(allowance.Take(3).ok());
  most->reset();
  EXPECT_TRUE(allowance.Take(10).ok());
}

TEST_F(ServerTest, OpenCallsHoldOnlySoManyQueries) {
  Hire(tuner_);
  // One problem, and no worker: every call waits.
  const auto full = RequestFor<v1::TuneRequest>(std::vector(kMaxQueries, FakeGemm(8)));
  std::list<Tuning> open;
  for (int queries = 0; queries < kMaxOpenQueries; queries += kMaxQueries)
    open.emplace_back(*stub_, full);
  ASSERT_TRUE(Eventually([&] { return Status().misses() == kMaxOpenQueries; }));
  const auto one = RequestFor<v1::TuneRequest>({FakeGemm(0)});
  EXPECT_EQ(Refusal(one).error_code(), grpc::RESOURCE_EXHAUSTED);
  open.pop_back();
  EXPECT_TRUE(Eventually([&] { return Refusal(one).ok(); }));
}

TEST_F(ServerTest, AWorkerWithNoServerSaysSo) {
  const std::string address = server_->owner_address();
  server_.reset();
  EXPECT_TRUE(absl::IsUnavailable(Worker::Start(tuner_, {.server_address = address}).status()));
}

TEST_F(ServerTest, RefusesWhatIsTakenOrMalformedOrBeyondLoopback) {
  EXPECT_TRUE(absl::IsAlreadyExists(Server::Start({database_, {}}).status()));
  const fs::path other = directory_ / "other.db";
  for (const char* address :
       {"0.0.0.0:0", "[::]:0", ":0", "localhost", "localhost:65536", "unix:"}) {
    EXPECT_FALSE(ParseListenAddress(address).ok()) << address;
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Server::Start({other, {"localhost"}}).status()));
  EXPECT_FALSE(fs::exists(other));
  const fs::path notes = directory_ / "notes";
  std::ofstream(notes) << "kept";
  for (const std::string& taken : {server_->bound_addresses().at(0), "unix:" + notes.string(),
                                   "unix:" + database_.string() + ".sock"}) {
    EXPECT_TRUE(absl::IsFailedPrecondition(Server::Start({other, {taken}}).status())) << taken;
  }
  EXPECT_EQ(fs::file_size(notes), 4);
  EXPECT_EQ(StoredResults(), 0);
}

TEST_F(ServerTest, SocketsArePrivateAndReplaceThoseOfADeadServer) {
  const fs::path path = directory_ / "extra.sock";
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  path.native().copy(address.sun_path, path.native().size());
  const int dead = socket(AF_UNIX, SOCK_STREAM, 0);
  ASSERT_EQ(bind(dead, reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
  close(dead);

  auto server = Server::Start({directory_ / "other.db", {"unix:" + path.string()}}).value();
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_TRUE(Worker::Start(tuner_, {.server_address = server->bound_addresses().at(0)}).ok());
  server.reset();
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(ServerTest, EverySpellingOfAPathOfAnyLengthHasOneAddress) {
  fs::create_symlink(database_, directory_ / "link");
  EXPECT_EQ(OwnerAddress(directory_ / "." / "link").value(), server_->owner_address());
  const fs::path deep = directory_ / std::string(200, 'd') / "t.db";
  const std::string address = OwnerAddress(deep).value();
  server_ = Server::Start({deep, {}}).value();
  EXPECT_EQ(server_->owner_address(), address);
  EXPECT_NE(Hire(tuner_), nullptr);
}

}  // namespace
}  // namespace tilesmith
