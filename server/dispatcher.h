// The life of a job: from a caller's miss, through leases, to a commit and its answers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/worker_service.pb.h"
#include "server/fleet.h"
#include "server/index.h"
#include "server/job_queue.h"
#include "server/journal.h"
#include "server/roster.h"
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

  Dispatcher(Store& store, Index& index, Fleet& fleet, Journal& journal,
             std::function<absl::Time()> now);

  // Reads the stored targets, winners and jobs. Call it first.
  absl::Status Load();

  // Attaches the listener to a job for each miss. New jobs are stored in one transaction. Returns
  // the jobs' names, for Review.
  std::vector<std::string> Submit(const std::shared_ptr<JobListener>& listener,
                                  std::vector<Miss> misses);

  // Call it when the jobs' waiters have changed. It moves them in the queue, and drops those that
  // nobody wants any more.
  void Review(const std::vector<std::string>& names);

  // Queues a job in the background for each of the problems that only a stale result answers.
  void Refresh(Demand demand, const std::string& caller, std::vector<v1::Problem> problems);

  // Drops the jobs that match, and returns how many. Their waiters get ABORTED.
  absl::StatusOr<int> Cancel(const v1::CancelJobsRequest& request);

  // INVALID_ARGUMENT for a bad registration. The calls below take a worker that has not yet left.
  absl::StatusOr<WorkerId> Join(const v1::Registration& registration, LiveWorker::Send send,
                                std::string name = "");
  void Ready(WorkerId id);
  void Heartbeat(WorkerId id, const v1::Heartbeat& heartbeat);
  // INVALID_ARGUMENT if the completion's job could not have been leased to this worker.
  absl::Status Complete(WorkerId id, const v1::Completion& completion);
  void Leave(WorkerId id);

  // From now on nothing is leased, and those who leave cost their jobs nothing.
  void Stop() { stopping_ = true; }

  // Deals with what is due, and leases jobs to idle workers. Returns when it is next needed.
  absl::Time Advance();

  const JobQueue& queue() const { return queue_; }
  const Roster& roster() const { return roster_; }

 private:
  // The job that a waiter for `wanted` attaches to, which is added to `changed` if it needs
  // storing.
  absl::StatusOr<QueuedJob*> Enqueue(v1::Job wanted, const Claim& claim,
                                     std::vector<StoredJob>& changed);
  // Jobs that cannot be stored are forgotten, and their waiters get the error.
  void Save(const std::vector<StoredJob>& changed);

  void Offer(LiveWorker& worker);
  void Lease(QueuedJob& job, LiveWorker& worker);
  // The job whose current lease the worker holds, or null.
  QueuedJob* LeasedTo(const LiveWorker& worker);
  // The lease ended with no word from its worker.
  void Abandon(QueuedJob& job, const std::string& reason);

  void Accept(LiveWorker& worker, const v1::Completion& completion);
  absl::Status Keep(Commit commit, const LiveWorker& worker);
  void Fail(LiveWorker& worker, QueuedJob& job, const v1::Completion::Failure& failure);
  void CountAttempt(QueuedJob& job, const std::string& reason);

  std::optional<v1::Answer> Find(const Digest& key, const Demand& demand) const;
  // Whether the result on such a worker's stack answers the job.
  bool IsSearched(const QueuedJob& job, const WorkerKind& kind) const;
  // Answers the waiters that the index now satisfies. The others keep waiting.
  void AnswerWaiters(QueuedJob& job);
  // The job is searched on some stack, but its waiters cannot run what was found. Keeps it for
  // those whom another live stack may serve, fails the others, and returns whether any are left.
  bool Reroute(QueuedJob& job);

  // Forgets the jobs, here and in the store, and revokes their leases. Their waiters get `error`.
  void Drop(const std::vector<std::string>& names, const absl::Status& error);
  void Drop(QueuedJob& job, const absl::Status& error) { Drop({job.stored.name}, error); }
  // Only here.
  void Forget(QueuedJob& job, const absl::Status& error);
  // For writes whose loss the caller deals with, or that only make a restarted server repeat work.
  void NoteWrite(const absl::Status& status);

  Store& store_;
  Index& index_;
  Fleet& fleet_;
  Journal& journal_;
  const std::function<absl::Time()> now_;
  JobQueue queue_;
  Roster roster_;
  // The names of the jobs that may have been declined.
  std::set<std::string> declined_;
  // When the idle workers next need offers, unless the queue has news.
  absl::Time next_offers_ = absl::InfiniteFuture();
  // Numbers workers and leases. It starts at random, so that no token outlives a restart.
  uint64_t next_number_;
  bool stopping_ = false;
};

}  // namespace tilesmith
