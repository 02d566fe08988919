#include <memory>

#include "proto/estimation_service.grpc.pb.h"
#include "server/estimator.h"
#include "server/services.h"
#include "server/task_queue.h"

namespace tilesmith {
namespace {

class EstimationService final : public v1::EstimationService::CallbackService {
 public:
  EstimationService(const Door& door, Estimator& estimator) : door_(door), estimator_(estimator) {}

  grpc::ServerUnaryReactor* Estimate(grpc::CallbackServerContext* context,
                                     const v1::EstimateRequest* request,
                                     v1::EstimateResponse* response) override {
    return door_.Answer(
        context, "Estimate", Role::kRead, calls_, *request, response, [=, this](const Identity&) {
          return estimator_.Estimate(*request, [context] { return context->IsCancelled(); });
        });
  }

 private:
  const Door door_;
  Estimator& estimator_;
  // Its own threads, so that a large graph delays no Lookup or Tune.
  TaskQueue calls_{4};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEstimationService(const Door& door, Estimator& estimator) {
  return std::make_unique<EstimationService>(door, estimator);
}

}  // namespace tilesmith
