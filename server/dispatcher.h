// The life of a job: from a caller's miss, through leases, to a commit and its answers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/worker_service.pb.h"
#include "server/fleet.h"
#include "server/index.h"
#include "server/job_queue.h"
#include "storage/store.h"

namespace tilesmith {

// One part of a query that the index did not answer.
struct Miss {
  int ticket = 0;
  // Canonical.
  v1::Problem problem;
};

// The only writer of the store, the index and the fleet, which must outlive it. It is for one
// thread at a time, and its calls block on the disk. They may leave work for Advance, which follows
// each.
class Dispatcher {
 public:
  using WorkerId = uint64_t;
  using SendLease = std::function<void(v1::Lease)>;

  Dispatcher(Store& store, Index& index, Fleet& fleet, std::function<absl::Time()> now);

  // Reads the stored targets, winners and jobs. Call it first.
  absl::Status Load();

  // Attaches the listener to a job for each miss. New jobs are stored in one transaction.
  void Submit(const std::shared_ptr<JobListener>& listener, std::vector<Miss> misses);

  // INVALID_ARGUMENT for a bad registration. The calls below take a worker that has not yet left.
  absl::StatusOr<WorkerId> Join(const v1::Registration& registration, SendLease send_lease);
  void Ready(WorkerId id);
  void Heartbeat(WorkerId id, const v1::Heartbeat& heartbeat);
  // INVALID_ARGUMENT if the completion's job could not have been leased to this worker.
  absl::Status Complete(WorkerId id, const v1::Completion& completion);
  void Leave(WorkerId id);

  // From now on nothing is leased, and a worker that leaves costs its job no attempt.
  void Stop() { stopping_ = true; }

  // Deals with what is due, and leases jobs to idle workers. Returns when it is next needed.
  absl::Time Advance();

 private:
  struct Worker {
    WorkerId id = 0;
    const std::string* target = nullptr;
    const v1::Stack* stack = nullptr;
    // Sorted.
    std::vector<std::string> families;
    SendLease send_lease;
    bool idle = false;
    // Its last lease, which may have ended since.
    std::string job;
    uint64_t token = 0;

    bool CanRun(const v1::Job& wanted) const;
    bool Suits(const QueuedJob& queued) const;
  };

  // OK unless the job's target has live workers and none of them has its families.
  absl::Status CheckServed(const v1::Job& job) const;
  // The job that a waiter for `wanted` attaches to, which is added to `changed` if it needs
  // storing.
  absl::StatusOr<QueuedJob*> Enqueue(v1::Job wanted, std::vector<StoredJob>& changed);

  void Offer(Worker& worker);
  void Lease(QueuedJob& job, Worker& worker, const std::optional<Result>& known);
  // The job whose current lease the worker holds, or null.
  QueuedJob* LeasedTo(const Worker& worker);
  // The lease ended with no word from its worker.
  void Abandon(QueuedJob& job, const std::string& reason);

  void Accept(const Worker& worker, const v1::Completion& completion);
  void Fail(const Worker& worker, QueuedJob& job, const v1::Completion::Failure& failure);
  void CountAttempt(QueuedJob& job, const std::string& reason);

  std::optional<v1::Answer> Find(const Digest& key, const Demand& demand) const;
  // Answers the waiters that the index now satisfies. The others keep waiting.
  void AnswerWaiters(QueuedJob& job);
  // Forgets the job, here and in the store. Its waiters get `error`.
  void Drop(QueuedJob& job, const absl::Status& error);

  Store& store_;
  Index& index_;
  Fleet& fleet_;
  const std::function<absl::Time()> now_;
  JobQueue queue_;
  std::map<WorkerId, Worker> workers_;
  // Numbers workers and leases. It starts at random, so that no token outlives a restart.
  uint64_t next_number_;
  bool stopping_ = false;
};

}  // namespace tilesmith
