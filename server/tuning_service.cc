#include <memory>
#include <utility>
#include <vector>

#include "proto/tuning_service.grpc.pb.h"
#include "server/catalogue.h"
#include "server/core.h"
#include "server/inquiry.h"
#include "server/services.h"
#include "server/stream.h"
#include "server/tune_call.h"

namespace tilesmith {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;

class TuneStream final
    : public Stream<grpc::ServerWriteReactor<v1::TuneResponse>, v1::TuneResponse> {
 public:
  void Start(Core& core, const v1::TuneRequest& request) {
    absl::StatusOr<Terms> terms = CheckRequest(request, core.fleet);
    if (!terms.ok()) return Close(terms.status());
    call_ = std::make_shared<TuneCall>(core, *std::move(terms), shared_from_this());
    call_->Start(request);
  }

 private:
  void OnEnd() override { call_.reset(); }

  std::shared_ptr<TuneCall> call_;
};

// The queries of a Lookup that the index did not answer.
struct Unanswered {
  CallbackServerContext* context;
  ServerUnaryReactor* reactor;
  Terms terms;
  std::vector<std::pair<Inquiry, v1::LookupResponse::Reply*>> queries;
};

// Predicts one query per task, so that calls take turns, and then finishes the call.
void PredictRest(TaskQueue& predictions, Unanswered rest) {
  if (rest.queries.empty()) return rest.reactor->Finish(grpc::Status::OK);
  if (rest.context->IsCancelled()) return rest.reactor->Finish(grpc::Status::CANCELLED);
  predictions.Post([&predictions, rest = std::move(rest)]() mutable {
    auto& [inquiry, reply] = rest.queries.back();
    SetOutcome(Conclude(std::move(inquiry), rest.terms), *reply);
    rest.queries.pop_back();
    PredictRest(predictions, std::move(rest));
  });
}

template <typename Response>
void Reply(absl::StatusOr<Response> outcome, Response& response, ServerUnaryReactor& reactor) {
  const grpc::Status status = ToGrpc(outcome.status());
  if (outcome.ok()) response = *std::move(outcome);
  reactor.Finish(status);
}

class TuningService final : public v1::TuningService::CallbackService {
 public:
  TuningService(Core& core, OpenStreams& streams) : core_(core), streams_(streams) {}

  ServerUnaryReactor* Lookup(CallbackServerContext* context, const v1::LookupRequest* request,
                             v1::LookupResponse* response) override {
    ServerUnaryReactor* reactor = context->DefaultReactor();
    absl::StatusOr<Terms> terms = CheckRequest(*request, core_.fleet);
    if (!terms.ok()) {
      reactor->Finish(ToGrpc(terms.status()));
      return reactor;
    }
    Unanswered rest{context, reactor, *std::move(terms), {}};
    for (const v1::Query& query : request->queries()) {
      v1::LookupResponse::Reply& reply = *response->add_replies();
      absl::StatusOr<Inquiry> inquiry = Inquire(query, rest.terms, core_.index);
      if (!inquiry.ok()) {
        SetOutcome(inquiry.status(), reply);
      } else if (inquiry->Answered()) {
        SetOutcome(Conclude(*std::move(inquiry), rest.terms), reply);
      } else {
        rest.queries.emplace_back(*std::move(inquiry), &reply);
      }
    }
    PredictRest(core_.predictions, std::move(rest));
    return reactor;
  }

  grpc::ServerWriteReactor<v1::TuneResponse>* Tune(CallbackServerContext*,
                                                   const v1::TuneRequest* request) override {
    const auto stream = std::make_shared<TuneStream>();
    stream->Open(streams_);
    stream->Start(core_, *request);
    return stream.get();
  }

  ServerUnaryReactor* ListResults(CallbackServerContext* context,
                                  const v1::ListResultsRequest* request,
                                  v1::ListResultsResponse* response) override {
    ServerUnaryReactor* reactor = context->DefaultReactor();
    core_.reads.Post([&core = core_, request, response, reactor] {
      Reply(tilesmith::ListResults(*request, core.store->reader(), core.fleet), *response,
            *reactor);
    });
    return reactor;
  }

  ServerUnaryReactor* GetPlan(CallbackServerContext* context, const v1::GetPlanRequest* request,
                              v1::GetPlanResponse* response) override {
    ServerUnaryReactor* reactor = context->DefaultReactor();
    core_.reads.Post([&core = core_, request, response, reactor] {
      Reply(tilesmith::GetPlan(*request, core.store->reader()), *response, *reactor);
    });
    return reactor;
  }

  ServerUnaryReactor* ListTargets(CallbackServerContext* context,
                                  const v1::ListTargetsRequest* request,
                                  v1::ListTargetsResponse* response) override {
    ServerUnaryReactor* reactor = context->DefaultReactor();
    Reply(tilesmith::ListTargets(*request, core_.fleet), *response, *reactor);
    return reactor;
  }

 private:
  Core& core_;
  OpenStreams& streams_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeTuningService(Core& core, OpenStreams& streams) {
  return std::make_unique<TuningService>(core, streams);
}

}  // namespace tilesmith
