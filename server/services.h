// The gRPC services. Each serves on one grpc::Server, which the arguments must outlive.
#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace tilesmith {

struct Core;
class Estimator;
class OpenStreams;

std::unique_ptr<grpc::Service> MakeTuningService(Core& core, OpenStreams& streams);
std::unique_ptr<grpc::Service> MakeEstimationService(Estimator& estimator);
std::unique_ptr<grpc::Service> MakeWorkerService(Core& core, OpenStreams& streams);

}  // namespace tilesmith
