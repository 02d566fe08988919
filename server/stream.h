// Server streams that any thread may write to and close.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/support/status.h"
#include "server/outlet.h"

namespace tilesmith {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Keeps a server's streams alive while gRPC uses them, and ends them when it stops. Thread-safe.
class OpenStreams {
 public:
  using Closer = std::function<void(const absl::Status&)>;

  // `close` owns the stream. It is called at once if the server is ending.
  void Add(const void* stream, const Closer& close) {
    {
      const absl::MutexLock lock(mutex_);
      streams_[stream] = close;
      if (!ending_) return;
    }
    close(Ending());
  }

  void Remove(const void* stream) {
    Closer last_owner;
    const absl::MutexLock lock(mutex_);
    last_owner = std::move(streams_.extract(stream).mapped());
  }

  // Waits up to `patience` for the peers to take what was sent.
  void CloseAll(absl::Duration patience) {
    absl::flat_hash_map<const void*, Closer> open;
    {
      const absl::MutexLock lock(mutex_);
      ending_ = true;
      open = streams_;
    }
    for (const auto& [stream, close] : open) close(Ending());
    const auto none_left = [this] { return streams_.empty(); };
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&none_left), patience);
  }

 private:
  static absl::Status Ending() {
    return absl::UnavailableError("the server is ending; connect again");
  }

  absl::Mutex mutex_;
  absl::flat_hash_map<const void*, Closer> streams_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
};

// An Outlet on a gRPC reactor, which allows one write at a time and one Finish after the last.
template <typename Reactor, typename Message>
class Stream : public Reactor,
               public Outlet<Message>,
               public std::enable_shared_from_this<Stream<Reactor, Message>> {
 public:
  // Call it once, before the reactor is handed to gRPC.
  void Open(OpenStreams& streams) {
    streams_ = &streams;
    streams.Add(this, [self = this->shared_from_this()](const absl::Status& status) {
      self->Close(status);
    });
  }

  void Send(Message message) final { Push(std::move(message), /*droppable=*/false); }
  void Offer(Message message) final { Push(std::move(message), /*droppable=*/true); }

  void Close(const absl::Status& status) final {
    mutex_.lock();
    if (!end_.has_value()) end_ = status;
    UnlockAndContinue();
  }

 protected:
  // gRPC is done with the stream, though others may still hold it.
  virtual void OnEnd() = 0;

 private:
  static constexpr size_t kFarBehind = 256;

  void Push(Message message, bool droppable) {
    mutex_.lock();
    if (!end_.has_value() && !(droppable && unsent_.size() >= kFarBehind)) {
      unsent_.push_back(std::move(message));
    }
    UnlockAndContinue();
  }

  void OnWriteDone(bool ok) final {
    mutex_.lock();
    busy_ = false;
    unsent_.pop_front();
    if (!ok) {
      unsent_.clear();
      end_ = absl::CancelledError();
    }
    UnlockAndContinue();
  }

  void OnCancel() final { Close(absl::CancelledError()); }

  void OnDone() final {
    OnEnd();
    streams_->Remove(this);
  }

  // gRPC is called without the lock, since its reactions take it.
  void UnlockAndContinue() ABSL_UNLOCK_FUNCTION(mutex_) {
    if (busy_ || (unsent_.empty() && !end_.has_value())) return mutex_.unlock();
    busy_ = true;
    const Message* next = unsent_.empty() ? nullptr : &unsent_.front();
    const absl::Status end = end_.value_or(absl::OkStatus());
    mutex_.unlock();
    if (next != nullptr) return this->StartWrite(next);
    this->Finish(ToGrpc(end));
  }

  OpenStreams* streams_ = nullptr;
  absl::Mutex mutex_;
  // The first is being written.
  std::deque<Message> unsent_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  // A write is under way, or the stream is finished.
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tilesmith
