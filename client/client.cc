#include "client/client.h"

#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/estimation_service.grpc.pb.h"
#include "proto/status.h"
#include "proto/tuning_service.grpc.pb.h"

namespace tilesmith {
namespace {

using Stub = v1::TuningService::Stub;
using EstimationStub = v1::EstimationService::Stub;

constexpr absl::Duration kConnectTimeout = absl::Seconds(5);
constexpr absl::Duration kCallTimeout = absl::Seconds(30);
constexpr absl::Duration kQuietPeriod = absl::Milliseconds(250);
constexpr int kMaxResponseBytes = 256 << 20;

bool IsOnThisMachine(std::string_view address) {
  if (absl::StartsWith(address, "unix:")) return true;
  for (const std::string_view host : {"127.0.0.1:", "localhost:", "[::1]:"}) {
    if (!absl::ConsumePrefix(&address, host)) continue;
    uint32_t port = 0;
    return absl::SimpleAtoi(address, &port) && port <= UINT16_MAX;
  }
  return false;
}

auto DeadlineIn(absl::Duration timeout) { return absl::ToChronoTime(absl::Now() + timeout); }

// One Tune call. It uses gRPC's asynchronous API, whose waits can time out without ending the call.
class TuneCall {
 public:
  TuneCall(const TuneObserver& observer, absl::Duration timeout) : observer_(observer) {
    context_.set_deadline(DeadlineIn(timeout));
  }

  // Returns gRPC's outcome, which means nothing if objection() is an error.
  grpc::Status Run(Stub& stub, const v1::TuneRequest& request) {
    const auto stream = stub.AsyncTune(&context_, request, &queue_, this);
    v1::TuneResponse event;
    for (bool open = Await(); open && objection_.ok();) {
      stream->Read(&event, this);
      open = Await();
      if (!open || !objection_.ok()) break;
      Heed(event.index() >= 0 && event.index() < request.queries_size()
               ? observer_.on_event(event)
               : absl::InternalError("the server answered a query that was not asked"));
    }
    grpc::Status status;
    stream->Finish(&status, this);
    Await();
    queue_.Shutdown();
    Await();
    return status;
  }

  const absl::Status& objection() const { return objection_; }

 private:
  // Waits for the one operation that is pending, and returns whether it succeeded.
  bool Await() {
    void* tag = nullptr;
    bool succeeded = false;
    while (queue_.AsyncNext(&tag, &succeeded, DeadlineIn(kQuietPeriod)) ==
           grpc::CompletionQueue::TIMEOUT) {
      if (observer_.on_quiet && objection_.ok()) Heed(observer_.on_quiet());
    }
    return succeeded;
  }

  void Heed(absl::Status verdict) {
    objection_ = std::move(verdict);
    if (!objection_.ok()) context_.TryCancel();
  }

  const TuneObserver& observer_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  absl::Status objection_;
};

}  // namespace

class Client::Channel {
 public:
  explicit Channel(std::string address) : address_(std::move(address)) {
    grpc::ChannelArguments arguments;
    // Otherwise a new connection inherits the back-off of an earlier one that failed.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetMaxReceiveMessageSize(kMaxResponseBytes);
    // No resolver gets to say where "localhost" is.
    std::string literal = address_;
    if (std::string_view port = address_; absl::ConsumePrefix(&port, "localhost:")) {
      literal = absl::StrCat("127.0.0.1:", port);
    }
    const std::shared_ptr<grpc::Channel> channel =
        grpc::CreateCustomChannel(literal, grpc::InsecureChannelCredentials(), arguments);
    stubs_ = {v1::TuningService::NewStub(channel), v1::EstimationService::NewStub(channel)};
  }

  template <typename Service, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Service::*method)(grpc::ClientContext*,
                                                                const Request&, Response*),
                                const Request& request, absl::Duration timeout = kCallTimeout) {
    grpc::ClientContext context;
    context.set_deadline(DeadlineIn(timeout));
    Response response;
    RETURN_IF_ERROR(Explain((stub<Service>().*method)(&context, request, &response)));
    return response;
  }

  absl::Status Tune(const v1::TuneRequest& request, const TuneObserver& observer,
                    absl::Duration timeout) {
    TuneCall call(observer, timeout);
    const grpc::Status status = call.Run(stub<Stub>(), request);
    return call.objection().ok() ? Explain(status) : call.objection();
  }

 private:
  template <typename Service>
  Service& stub() {
    return *std::get<std::unique_ptr<Service>>(stubs_);
  }

  absl::Status Explain(const grpc::Status& status) const {
    switch (status.error_code()) {
      // A server that is ending cancels the calls that it has not begun.
      case grpc::StatusCode::CANCELLED:
      case grpc::StatusCode::UNAVAILABLE:
        return absl::UnavailableError(
            absl::StrCat("no server answers at ", address_,
                         "; check the address, or start one with `tilesmith serve` (",
                         status.error_message(), ")"));
      case grpc::StatusCode::DEADLINE_EXCEEDED:
        return absl::DeadlineExceededError(
            absl::StrCat("the server at ", address_, " did not answer in time"));
      default:
        return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
  }

  const std::string address_;
  std::tuple<std::unique_ptr<Stub>, std::unique_ptr<EstimationStub>> stubs_;
};

v1::Scope ScopeOf(const v1::Device& device) {
  v1::Scope scope;
  scope.set_target(device.target().name());
  *scope.mutable_stack() = device.stack();
  return scope;
}

absl::Status ToStatus(const v1::Error& error) {
  const auto code = static_cast<absl::StatusCode>(error.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, error.message()};
}

absl::Status CheckServerAddress(const std::string& address) {
  if (IsOnThisMachine(address)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("\"", address, "\" is no server address on this machine; give unix:PATH, ",
                   "127.0.0.1:PORT, localhost:PORT or [::1]:PORT"));
}

Client::Client(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

absl::StatusOr<Client> Client::Connect(const std::string& address) {
  RETURN_IF_ERROR(CheckServerAddress(address));
  auto channel = std::make_shared<Channel>(address);
  const absl::Status greeting =
      channel->Call(&Stub::ListTargets, v1::ListTargetsRequest(), kConnectTimeout).status();
  if (!greeting.ok()) return absl::UnavailableError(greeting.message());
  return Client(std::move(channel));
}

absl::StatusOr<v1::LookupResponse> Client::Lookup(const v1::LookupRequest& request) const {
  return channel_->Call(&Stub::Lookup, request);
}

absl::StatusOr<v1::EstimateResponse> Client::Estimate(const v1::EstimateRequest& request,
                                                      absl::Duration timeout) const {
  return channel_->Call(&EstimationStub::Estimate, request, timeout);
}

absl::StatusOr<v1::Answer> Client::Tune(const v1::Scope& scope, const v1::Problem& problem,
                                        absl::Duration timeout) const {
  v1::TuneRequest request;
  *request.mutable_scope() = scope;
  *request.add_queries()->mutable_problem() = problem;
  absl::StatusOr<v1::Answer> answer = absl::InternalError("the server sent no answer");
  const auto keep_answer = [&](const v1::TuneResponse& event) {
    if (event.has_answer()) answer = event.answer();
    return event.has_error() ? ToStatus(event.error()) : absl::OkStatus();
  };
  RETURN_IF_ERROR(Tune(request, {.on_event = keep_answer, .on_quiet = nullptr}, timeout));
  return answer;
}

absl::Status Client::Tune(const v1::TuneRequest& request, const TuneObserver& observer,
                          absl::Duration timeout) const {
  return channel_->Tune(request, observer, timeout);
}

absl::StatusOr<v1::Executable> Client::GetPlan(const std::string& plan_id) const {
  v1::GetPlanRequest request;
  request.set_plan_id(plan_id);
  ASSIGN_OR_RETURN(v1::GetPlanResponse response, channel_->Call(&Stub::GetPlan, request));
  return std::move(*response.mutable_executable());
}

absl::StatusOr<v1::ListResultsResponse> Client::ListResults(
    const v1::ListResultsRequest& request) const {
  return channel_->Call(&Stub::ListResults, request);
}

absl::StatusOr<v1::ListTargetsResponse> Client::ListTargets() const {
  return channel_->Call(&Stub::ListTargets, v1::ListTargetsRequest());
}

}  // namespace tilesmith
