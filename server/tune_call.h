// One call of Tune, apart from its transport.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "proto/tuning_service.pb.h"
#include "server/core.h"
#include "server/inquiry.h"
#include "server/outlet.h"

namespace tilesmith {

// Sends each query's events in the order that tuning_service.proto promises, and closes the outlet
// after the last. Destroying it detaches it from its jobs, as Dispatcher::Review says. Thread-safe.
class TuneCall final : public JobListener, public std::enable_shared_from_this<TuneCall> {
 public:
  TuneCall(Core& core, Terms terms, Claim claim, std::shared_ptr<Outlet<v1::TuneResponse>> outlet);
  ~TuneCall() override;

  // Answers what is known, queues the rest, and returns without waiting. Call it once.
  void Start(const v1::TuneRequest& request);

  const Demand& demand() const override { return terms_.demand; }
  const Claim& claim() const override { return claim_; }
  void OnProgress(int ticket, const v1::Progress& progress) override;
  void OnOutcome(int ticket, absl::StatusOr<v1::Answer> outcome) override;

 private:
  // A query that needs a search. Its events are held back until its prediction is out.
  struct Pending {
    int index = 0;
    Inquiry inquiry;
    // Of each part.
    std::vector<v1::Progress> progress;
    absl::Status error;
    bool predicted = false;
    bool done = false;
  };
  // What a ticket stands for.
  struct Seat {
    size_t pending = 0;
    size_t part = 0;
  };

  // Predicts one query per task, so that calls take turns.
  void PostPrediction(size_t position);
  void SendPrediction(size_t position);
  // Sends the sum over the parts, once there is any.
  void SendProgress(const Pending& pending);
  void SendOutcome(int index, absl::StatusOr<v1::Answer> outcome);
  void FinishIfDone(Pending& pending) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Core& core_;
  const Terms terms_;
  const Claim claim_;
  const std::shared_ptr<Outlet<v1::TuneResponse>> outlet_;
  // Set on the dispatcher's thread.
  std::vector<std::string> jobs_;

  absl::Mutex mutex_;
  std::vector<Pending> pending_ ABSL_GUARDED_BY(mutex_);
  std::vector<Seat> seats_ ABSL_GUARDED_BY(mutex_);
  size_t unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tilesmith
