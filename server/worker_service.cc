#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "proto/worker_service.grpc.pb.h"
#include "server/core.h"
#include "server/services.h"
#include "server/stream.h"

namespace tilesmith {
namespace {

using WorkReactor = grpc::ServerBidiReactor<v1::WorkRequest, v1::WorkResponse>;

constexpr std::string_view kMethod = "Work";

// Carries one worker's messages to the dispatcher's thread, in order.
class WorkStream final : public Stream<WorkReactor, v1::WorkResponse> {
 public:
  explicit WorkStream(const Door& door) : core_(door.core), guard_(door.guard) {}

  absl::Status Start(const grpc::CallbackServerContext& context) {
    authorization_ = AuthorizationIn(context.client_metadata());
    ASSIGN_OR_RETURN(const Identity identity, guard_.Admit(authorization_, kMethod, Role::kWorker));
    ASSIGN_OR_RETURN(seat_, core_.workers.Take(1));
    name_ = absl::StrCat(identity.name, " ", context.peer());
    StartRead(&incoming_);
    return absl::OkStatus();
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    // A stream may outlast its token by months.
    const absl::Status allowed = guard_.Authorize(authorization_, kMethod, Role::kWorker).status();
    if (!allowed.ok()) return Close(allowed);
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
        const auto send = [this](v1::WorkResponse response) { Send(std::move(response)); };
        const std::string name = absl::StrCat(name_, " ", request.registration().device().name());
        ASSIGN_OR_RETURN(id_, dispatcher.Join(request.registration(), send, name));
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
  const Guard& guard_;
  std::string authorization_;
  std::string name_;
  Allowance::Portion seat_;
  v1::WorkRequest incoming_;
  // The dispatcher's thread alone uses it.
  std::optional<Dispatcher::WorkerId> id_;
};

class WorkerService final : public v1::WorkerService::CallbackService {
 public:
  explicit WorkerService(const Door& door) : door_(door) {}

  WorkReactor* Work(grpc::CallbackServerContext* context) override {
    const auto stream = std::make_shared<WorkStream>(door_);
    // The first read is asked for before an ending server can finish the stream.
    const absl::Status status = stream->Start(*context);
    stream->Open(door_.streams);
    if (!status.ok()) stream->Close(status);
    return stream.get();
  }

 private:
  const Door door_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(const Door& door) {
  return std::make_unique<WorkerService>(door);
}

}  // namespace tilesmith
