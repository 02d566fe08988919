#include <memory>
#include <utility>

#include "proto/estimation_service.grpc.pb.h"
#include "server/estimator.h"
#include "server/services.h"
#include "server/stream.h"
#include "server/task_queue.h"

namespace tilesmith {
namespace {

class EstimationService final : public v1::EstimationService::CallbackService {
 public:
  explicit EstimationService(Estimator& estimator) : estimator_(estimator) {}

  grpc::ServerUnaryReactor* Estimate(grpc::CallbackServerContext* context,
                                     const v1::EstimateRequest* request,
                                     v1::EstimateResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    calls_.Post([this, context, request, response, reactor] {
      auto outcome = estimator_.Estimate(*request, [context] { return context->IsCancelled(); });
      const grpc::Status status = ToGrpc(outcome.status());
      if (outcome.ok()) *response = *std::move(outcome);
      reactor->Finish(status);
    });
    return reactor;
  }

 private:
  Estimator& estimator_;
  // Its own threads, so that a large graph delays no Lookup or Tune.
  TaskQueue calls_{4};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEstimationService(Estimator& estimator) {
  return std::make_unique<EstimationService>(estimator);
}

}  // namespace tilesmith
