#include "tuner/worker/worker.h"

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status.h"
#include "proto/worker_service.grpc.pb.h"
#include "tuner/worker/gpu_lock.h"
#include "tuner/worker/lease_runner.h"

namespace tilesmith {
namespace {

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(10);
constexpr absl::Duration kLongestBackOff = absl::Seconds(2);
// How long a server that has accepted the connection may take to answer the registration.
constexpr absl::Duration kRegistrationTimeout = absl::Seconds(20);
// How long a worker that is stopping waits for the receipt of its last completion.
constexpr absl::Duration kLastReceiptTimeout = absl::Seconds(5);
// A report that breaks this many streams is taken to be the cause, and is dropped.
constexpr int kMaxDeliveries = 3;

// One call of Work. It has a channel of its own, so that no back-off of gRPC's adds to ours.
class Session {
 public:
  explicit Session(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // A lease holds all that earlier searches measured.
    arguments.SetMaxReceiveMessageSize(-1);
    stub_ = v1::WorkerService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  // Blocks while it connects.
  void Open() { stream_ = stub_->Work(&context_); }

  bool Send(const v1::WorkRequest& request) { return stream_->Write(request); }

  // Nothing: the stream has ended.
  std::optional<v1::WorkResponse> Call(const v1::WorkRequest& request) {
    v1::WorkResponse response;
    if (Send(request) && stream_->Read(&response)) return response;
    return std::nullopt;
  }

  // Why the stream ended. Call it once, after a call has failed.
  grpc::Status Finish() { return stream_->Finish(); }

  // Makes every call fail, one that is blocked included. Thread-safe.
  void Cancel() { context_.TryCancel(); }

 private:
  std::unique_ptr<v1::WorkerService::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkRequest, v1::WorkResponse>> stream_;
};

absl::Status RegistrationError(const grpc::Status& status, const std::string& address) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNIMPLEMENTED:
      return absl::FailedPreconditionError(absl::StrCat(
          address, " does not offer the workers' service; give the server's own Unix socket"));
    case grpc::StatusCode::OK:
    case grpc::StatusCode::CANCELLED:
    case grpc::StatusCode::UNAVAILABLE:
      return absl::UnavailableError(absl::StrCat("no server answers at ", address,
                                                 "; start one with `tilesmith serve` (",
                                                 status.error_message(), ")"));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

class GrpcWorker final : public Worker {
 public:
  GrpcWorker(Tuner& tuner, WorkerOptions options, std::unique_ptr<GpuLock> gpu_lock)
      : tuner_(tuner),
        options_(std::move(options)),
        gpu_lock_(std::move(gpu_lock)),
        thread_([this] { Run(); }) {}

  ~GrpcWorker() override {
    Stop();
    {
      const absl::MutexLock lock(mutex_);
      const auto search_ended = [this] { return activity_ != Activity::kSearching; };
      const auto delivered = [this] { return activity_ == Activity::kWaiting; };
      mutex_.Await(absl::Condition(&search_ended));
      mutex_.AwaitWithTimeout(absl::Condition(&delivered), kLastReceiptTimeout);
      if (session_ != nullptr) session_->Cancel();
    }
    thread_.join();
  }

  void Stop() override {
    const absl::MutexLock lock(mutex_);
    if (!stop_.HasBeenNotified()) stop_.Notify();
    if (session_ != nullptr && activity_ == Activity::kWaiting) session_->Cancel();
  }

  absl::Status AwaitRegistration() {
    if (first_try_ended_.WaitForNotificationWithTimeout(options_.connect_timeout +
                                                        kRegistrationTimeout)) {
      return first_try_;
    }
    return RegistrationError({grpc::StatusCode::UNAVAILABLE, "timed out"}, options_.server_address);
  }

 private:
  // Stop cuts the stream only while the worker waits. Otherwise the server would take a worker that
  // drains for one that died.
  enum class Activity : uint8_t { kWaiting, kSearching, kDelivering };

  void Run() {
    const absl::Time give_up = absl::Now() + options_.connect_timeout;
    absl::BitGen random;
    absl::Duration back_off = kFirstBackOff;
    do {
      const absl::Status registration = RunSession();
      if (registration.ok()) {
        back_off = kFirstBackOff;
        continue;
      }
      back_off = std::min(2 * back_off, kLongestBackOff);
      if (first_try_ended_.HasBeenNotified()) {
        LOG_IF_EVERY_N_SEC(WARNING, back_off == kLongestBackOff && !stop_.HasBeenNotified(), 60)
            << "The worker keeps trying to reconnect: " << registration.message();
      } else if (!absl::IsUnavailable(registration) || absl::Now() >= give_up) {
        first_try_ = registration;
        first_try_ended_.Notify();
        return;
      }
      // The jitter keeps a fleet from returning all at once.
    } while (!stop_.WaitForNotificationWithTimeout(back_off * absl::Uniform(random, 0.5, 1.0)));
  }

  // Connects, and works until the stream ends. Returns how the registration went.
  absl::Status RunSession() {
    Session session(options_.server_address);
    Enter(Activity::kWaiting, &session);
    session.Open();
    v1::WorkRequest request;
    *request.mutable_registration()->mutable_device() = tuner_.device();
    for (std::string& family : tuner_.families()) {
      request.mutable_registration()->add_families(std::move(family));
    }
    const bool registered = session.Call(request).has_value();
    if (registered) {
      if (!first_try_ended_.HasBeenNotified()) first_try_ended_.Notify();
      while (Deliver(session) && LeaseAndRun(session)) {
      }
      session.Cancel();
    }
    Enter(Activity::kWaiting, &session);
    const grpc::Status end = session.Finish();
    Enter(Activity::kWaiting, nullptr);
    return registered ? absl::OkStatus() : RegistrationError(end, options_.server_address);
  }

  // These two return whether the stream is still good.
  bool LeaseAndRun(Session& session) {
    Enter(Activity::kWaiting, &session);
    v1::WorkRequest request;
    request.mutable_ready();
    const std::optional<v1::WorkResponse> response = session.Call(request);
    if (!response.has_value() || !response->has_lease()) return false;

    Enter(Activity::kSearching, &session);
    // The search goes on if the server is gone: its successor will want the report.
    bool connected = true;
    const auto send_heartbeat = [&](const v1::Heartbeat& heartbeat) {
      *request.mutable_heartbeat() = heartbeat;
      connected = connected && session.Send(request);
    };
    *undelivered_.mutable_completion() = RunLease(
        response->lease(),
        {.tuner = tuner_, .gpu_lock = *gpu_lock_, .stop = stop_, .send_heartbeat = send_heartbeat});
    deliveries_ = 0;
    return connected;
  }

  bool Deliver(Session& session) {
    if (!undelivered_.has_completion()) return true;
    Enter(Activity::kDelivering, &session);
    const bool received = session.Call(undelivered_).has_value();
    if (received || ++deliveries_ == kMaxDeliveries) {
      LOG_IF(ERROR, !received) << "Dropping a report of " << undelivered_.ByteSizeLong()
                               << " bytes that the server does not take";
      undelivered_.Clear();
    }
    return received;
  }

  void Enter(Activity activity, Session* session) {
    const absl::MutexLock lock(mutex_);
    activity_ = activity;
    session_ = session;
    if (session != nullptr && activity == Activity::kWaiting && stop_.HasBeenNotified()) {
      session->Cancel();
    }
  }

  Tuner& tuner_;
  const WorkerOptions options_;
  const std::unique_ptr<GpuLock> gpu_lock_;
  absl::Notification stop_;

  // The outcome of the first registration, which Start waits for.
  absl::Status first_try_;
  absl::Notification first_try_ended_;

  // The worker's thread alone uses these.
  v1::WorkRequest undelivered_;
  int deliveries_ = 0;

  absl::Mutex mutex_;
  Activity activity_ ABSL_GUARDED_BY(mutex_) = Activity::kWaiting;
  Session* session_ ABSL_GUARDED_BY(mutex_) = nullptr;

  // Last, since it starts at once and uses all the rest.
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(Tuner& tuner, WorkerOptions options) {
  ASSIGN_OR_RETURN(auto gpu_lock, GpuLock::Open(options.gpu_lock_directory, tuner.device().uuid()));
  auto worker = std::make_unique<GrpcWorker>(tuner, std::move(options), std::move(gpu_lock));
  RETURN_IF_ERROR(worker->AwaitRegistration());
  return worker;
}

}  // namespace tilesmith
