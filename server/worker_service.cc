#include <memory>
#include <optional>
#include <utility>

#include "proto/status.h"
#include "proto/worker_service.grpc.pb.h"
#include "server/core.h"
#include "server/services.h"
#include "server/stream.h"

namespace tilesmith {
namespace {

using WorkReactor = grpc::ServerBidiReactor<v1::WorkRequest, v1::WorkResponse>;

// Carries one worker's messages to the dispatcher's thread, in order.
class WorkStream final : public Stream<WorkReactor, v1::WorkResponse> {
 public:
  explicit WorkStream(Core& core) : core_(core) { StartRead(&incoming_); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    core_.dispatch.Post([this, self = shared_from_this(), request = std::exchange(incoming_, {})] {
      if (const absl::Status status = Handle(request); !status.ok()) Close(status);
    });
    StartRead(&incoming_);
  }

  void OnEnd() override {
    core_.dispatch.Post([this, self = shared_from_this()] {
      if (id_.has_value()) core_.dispatcher.Leave(*id_);
    });
  }

  absl::Status Handle(const v1::WorkRequest& request) {
    Dispatcher& dispatcher = core_.dispatcher;
    if (request.has_registration() == id_.has_value()) {
      return absl::InvalidArgumentError("register first, and only once");
    }
    switch (request.event_case()) {
      case v1::WorkRequest::kRegistration: {
        // The stream lives until its worker has left.
        ASSIGN_OR_RETURN(id_, dispatcher.Join(request.registration(), [this](v1::Lease lease) {
          v1::WorkResponse response;
          *response.mutable_lease() = std::move(lease);
          Send(std::move(response));
        }));
        return SendReceipt();
      }
      case v1::WorkRequest::kReady:
        dispatcher.Ready(*id_);
        return absl::OkStatus();
      case v1::WorkRequest::kHeartbeat:
        dispatcher.Heartbeat(*id_, request.heartbeat());
        return absl::OkStatus();
      case v1::WorkRequest::kCompletion:
        RETURN_IF_ERROR(dispatcher.Complete(*id_, request.completion()));
        return SendReceipt();
      default:
        return absl::InvalidArgumentError("the message has no known event; upgrade the server");
    }
  }

  absl::Status SendReceipt() {
    v1::WorkResponse response;
    response.mutable_receipt();
    Send(std::move(response));
    return absl::OkStatus();
  }

  Core& core_;
  v1::WorkRequest incoming_;
  // The dispatcher's thread alone uses it.
  std::optional<Dispatcher::WorkerId> id_;
};

class WorkerService final : public v1::WorkerService::CallbackService {
 public:
  WorkerService(Core& core, OpenStreams& streams) : core_(core), streams_(streams) {}

  WorkReactor* Work(grpc::CallbackServerContext*) override {
    const auto stream = std::make_shared<WorkStream>(core_);
    stream->Open(streams_);
    return stream.get();
  }

 private:
  Core& core_;
  OpenStreams& streams_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Core& core, OpenStreams& streams) {
  return std::make_unique<WorkerService>(core, streams);
}

}  // namespace tilesmith
