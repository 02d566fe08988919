#include "server/job_queue.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/problem.h"

namespace tilesmith {

std::string JobName(const v1::Job& job) {
  return absl::StrCat(absl::BytesToHexString(BytesOf(KeyOf(job.problem()))), "/", job.target(), "/",
                      absl::StrJoin(job.families(), ","));
}

QueuedJob* JobQueue::Find(const std::string& name) {
  const auto found = jobs_.find(name);
  return found != jobs_.end() ? &found->second : nullptr;
}

QueuedJob& JobQueue::Add(StoredJob stored) {
  QueuedJob& job = jobs_[stored.name];
  job.key = KeyOf(stored.job.problem());
  job.stored = std::move(stored);
  job.sequence = next_sequence_++;
  Move(job, QueuedJob::State::kReady);
  return job;
}

void JobQueue::Remove(QueuedJob& job) {
  Move(job, QueuedJob::State::kPaused);
  jobs_.erase(jobs_.find(job.stored.name));
}

void JobQueue::Move(QueuedJob& job, QueuedJob::State state, absl::Time due) {
  std::map<uint64_t, QueuedJob*>& ready = ready_[job.stored.job.target()];
  ready.erase(job.sequence);
  timers_.erase({job.due, job.sequence});
  job.state = state;
  job.due = due;
  if (state == QueuedJob::State::kReady) ready[job.sequence] = &job;
  if (due != absl::InfiniteFuture()) timers_[{due, job.sequence}] = &job;
}

QueuedJob* JobQueue::FirstReady(const std::string& target,
                                absl::FunctionRef<bool(const QueuedJob&)> suits) {
  for (const auto& [sequence, job] : ready_[target]) {
    if (suits(*job)) return job;
  }
  return nullptr;
}

QueuedJob* JobQueue::FirstDue() { return timers_.empty() ? nullptr : timers_.begin()->second; }

}  // namespace tilesmith
