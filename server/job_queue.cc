#include "server/job_queue.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/problem.h"
#include "proto/identity.h"

namespace tilesmith {

using State = QueuedJob::State;

std::string JobName(const v1::Job& job) {
  return absl::StrCat(absl::BytesToHexString(BytesOf(KeyOf(job.problem()))), "/", job.target(), "/",
                      absl::StrJoin(job.families(), ","));
}

bool IsNoNewer(const v1::Stack& stack, const v1::Stack& other) {
  return stack.driver_version() <= other.driver_version() &&
         absl::c_all_of(stack.libraries(), [&](const auto& library) {
           const auto found = other.libraries().find(library.first);
           return found == other.libraries().end() || library.second <= found->second;
         });
}

void QueuedJob::EndWaiters(absl::FunctionRef<Verdict(const Demand&)> verdict_for) {
  std::erase_if(waiters, [&](const Waiter& waiter) {
    const auto listener = waiter.listener.lock();
    if (listener == nullptr) return true;
    Verdict verdict = verdict_for(listener->demand());
    if (!verdict.has_value()) return false;
    listener->OnOutcome(waiter.ticket, *std::move(verdict));
    return true;
  });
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
  ++counts_[job.stored.caller];
  Review(job);
  return job;
}

void JobQueue::Remove(QueuedJob& job) {
  Move(job, State::kPaused);
  --counts_[job.stored.caller];
  jobs_.erase(jobs_.find(job.stored.name));
}

void JobQueue::Move(QueuedJob& job, State state, absl::Time due) {
  if (const int change = (state == State::kLeased) - (job.state == State::kLeased); change != 0) {
    Share& share = targets_[job.stored.job.target()].shares[job.charged];
    share.leases += change;
    if (change > 0) share.last_turn = ++turns_;
  }
  LeaveLines(job);
  timers_.erase({job.due, job.sequence});
  job.state = state;
  job.due = due;
  JoinLines(job);
  if (due != absl::InfiniteFuture()) timers_[{due, job.sequence}] = &job;
}

void JobQueue::Review(QueuedJob& job) {
  LeaveLines(job);
  job.places.clear();
  job.oldest_stack.reset();
  std::erase_if(job.waiters, [&](const Waiter& waiter) {
    const auto listener = waiter.listener.lock();
    if (listener == nullptr) return true;
    const std::pair place(listener->claim().background, listener->claim().caller);
    if (!absl::c_linear_search(job.places, place)) job.places.push_back(place);
    const std::optional<v1::Stack>& stack = listener->demand().stack;
    if (stack.has_value() &&
        (job.oldest_stack == nullptr || !IsNoNewer(*job.oldest_stack, *stack))) {
      job.oldest_stack = std::make_unique<const v1::Stack>(*stack);
    }
    return false;
  });
  if (job.places.empty()) job.places.emplace_back(true, job.stored.caller);
  std::ranges::sort(job.places);
  std::string route = absl::StrCat(absl::StrJoin(job.stored.job.families(), ","), "/",
                                   job.oldest_stack != nullptr ? StackName(*job.oldest_stack) : "");
  // The workers of its new route might be just those that declined it, and then it would never end.
  if (route != job.route) job.declined_by.clear();
  job.route = std::move(route);
  JoinLines(job);
}

void JobQueue::JoinLines(QueuedJob& job) {
  if (job.state != State::kReady) return;
  for (const auto& [background, caller] : job.places) {
    targets_[job.stored.job.target()].lines[{background, caller, job.route}][job.sequence] = &job;
  }
  news_ = true;
}

void JobQueue::LeaveLines(QueuedJob& job) {
  if (job.state != State::kReady) return;
  auto& lines = targets_[job.stored.job.target()].lines;
  for (const auto& [background, caller] : job.places) {
    const auto line = lines.find({background, caller, job.route});
    line->second.erase(job.sequence);
    if (line->second.empty()) lines.erase(line);
  }
}

QueuedJob* JobQueue::Next(const std::string& target, Test route_suits, Test job_suits) {
  TargetQueue& queue = targets_[target];
  QueuedJob* next = nullptr;
  const std::string* next_caller = nullptr;
  std::tuple<bool, int, uint64_t, uint64_t> next_rank;
  for (const auto& [name, line] : queue.lines) {
    if (!route_suits(*line.begin()->second)) continue;
    const auto first = absl::c_find_if(line, [&](auto& entry) { return job_suits(*entry.second); });
    if (first == line.end()) continue;
    const auto& [background, caller, route] = name;
    const Share share = queue.shares[caller];
    const std::tuple rank(background, share.leases, share.last_turn, first->first);
    if (next != nullptr && rank >= next_rank) continue;
    next = first->second;
    next_caller = &caller;
    next_rank = rank;
  }
  if (next != nullptr) next->charged = *next_caller;
  return next;
}

QueuedJob* JobQueue::FirstDue() { return timers_.empty() ? nullptr : timers_.begin()->second; }

}  // namespace tilesmith
