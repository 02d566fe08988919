#include <memory>

#include "proto/admin_service.grpc.pb.h"
#include "server/admin.h"
#include "server/services.h"
#include "server/task_queue.h"

namespace tilesmith {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;

class AdminService final : public v1::AdminService::CallbackService {
 public:
  explicit AdminService(const Door& door) : door_(door) {}

  ServerUnaryReactor* GetStatus(CallbackServerContext* context, const v1::GetStatusRequest* request,
                                v1::GetStatusResponse* response) override {
    return door_.Answer(
        context, "GetStatus", Role::kRead, calls_, *request, response,
        [=, this](const Identity&) { return tilesmith::GetStatus(*request, door_.core); });
  }

  ServerUnaryReactor* CancelJobs(CallbackServerContext* context,
                                 const v1::CancelJobsRequest* request,
                                 v1::CancelJobsResponse* response) override {
    return door_.Answer(context, "CancelJobs", Role::kAdmin, calls_, *request, response,
                        [=, this](const Identity& admin) {
                          return tilesmith::CancelJobs(*request, door_.core, admin.name);
                        });
  }

  ServerUnaryReactor* PruneSamples(CallbackServerContext* context,
                                   const v1::PruneSamplesRequest* request,
                                   v1::PruneSamplesResponse* response) override {
    return door_.Answer(context, "PruneSamples", Role::kAdmin, calls_, *request, response,
                        [=, this](const Identity& admin) {
                          return tilesmith::PruneSamples(*request, door_.core, admin.name);
                        });
  }

 private:
  const Door door_;
  // One thread, so that these calls take at most every other turn of the dispatcher's.
  TaskQueue calls_{1};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(const Door& door) {
  return std::make_unique<AdminService>(door);
}

}  // namespace tilesmith
