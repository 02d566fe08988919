#include "server/dispatcher.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"
#include "server/limits.h"
#include "server/reports.h"

namespace tilesmith {
namespace {

using Failure = v1::Completion::Failure;
using State = QueuedJob::State;

// A budget never ends a search before one candidate is verified, nor cuts its final short. So a
// lease allows for starting a device, and for many launches of a large problem, on top of it.
absl::Duration LeaseTime(const v1::Job& job, const v1::Target& target) {
  constexpr double kLaunches = 2000;
  const auto seconds = [](uint64_t amount, double per_second) {
    return per_second > 0 ? static_cast<double>(amount) / per_second : 0;
  };
  const double floor_seconds =
      std::max(seconds(DenseFlops(job.problem()), target.matrix_flops_per_second()),
               seconds(LeastBytes(job.problem()), target.memory_bytes_per_second()));
  return absl::Minutes(job.exhaustive() ? 30 : 2) +
         absl::Seconds(2 * job.budget_seconds() + kLaunches * floor_seconds);
}

v1::Job JobFor(v1::Problem problem, const Demand& demand) {
  v1::Job job;
  *job.mutable_problem() = std::move(problem);
  job.set_target(demand.target);
  job.mutable_families()->Assign(demand.families.begin(), demand.families.end());
  job.set_budget_seconds(demand.budget_seconds);
  job.set_exhaustive(demand.exhaustive);
  return job;
}

// Whether a search as `job` asks does all that `other`, of the same name, asks.
bool AsksAtLeast(const v1::Job& job, const v1::Job& other) {
  return Suffices(EffortOf(job, /*partial=*/true), DemandOf(other));
}

absl::Status CheckJob(const v1::Job& job, const std::string& target) {
  RETURN_IF_ERROR(Canonicalize(job.problem()).status());
  if (job.target() == target && std::ranges::is_sorted(job.families()) &&
      job.budget_seconds() >= kLeastBudgetSeconds && job.budget_seconds() <= kMaxBudgetSeconds) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("completion.job: send the job as it was leased");
}

absl::Status ParkedError(const StoredJob& job) {
  return absl::AbortedError(
      absl::StrCat("the search broke ", job.attempts, " times and is parked until ",
                   absl::FormatTime("%F %T UTC", job.parked_until, absl::UTCTimeZone()), ": ",
                   job.last_failure));
}

absl::Status CannotRunError() {
  return absl::FailedPreconditionError(
      "scope.stack: no verified plan runs on this driver and these libraries; upgrade them to the "
      "workers' versions, or name other families");
}

void FailWaiters(QueuedJob& job, const absl::Status& error) {
  for (const Waiter& waiter : std::exchange(job.waiters, {})) {
    if (const auto listener = waiter.listener.lock()) listener->OnOutcome(waiter.ticket, error);
  }
}

// For writes whose loss only makes a restarted server repeat some work.
void LogFailure(const absl::Status& status) {
  LOG_IF(ERROR, !status.ok()) << "Cannot update the stored jobs: " << status.message();
}

}  // namespace

bool Dispatcher::Worker::CanRun(const v1::Job& wanted) const {
  return wanted.target() == *target && std::ranges::includes(families, wanted.families());
}

bool Dispatcher::Worker::Suits(const QueuedJob& queued) const {
  return CanRun(queued.stored.job) && !absl::c_linear_search(queued.declined_by, id);
}

Dispatcher::Dispatcher(Store& store, Index& index, Fleet& fleet, std::function<absl::Time()> now)
    : store_(store),
      index_(index),
      fleet_(fleet),
      now_(std::move(now)),
      next_number_(absl::Uniform<uint64_t>(absl::BitGen(), 1, uint64_t{1} << 62)) {}

absl::Status Dispatcher::Load() {
  Reader& reader = store_.reader();
  ASSIGN_OR_RETURN(const std::vector<v1::Target> targets, reader.Targets());
  for (const v1::Target& target : targets) fleet_.Describe(target);
  RETURN_IF_ERROR(reader.ForEachResult(
      [&](const ProblemPlace& place, Result result) { index_.Put(place, std::move(result)); }));
  ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, reader.Jobs());
  for (StoredJob& stored : jobs) {
    // A newer version may have queued a problem that this one does not understand.
    if (!Canonicalize(stored.job.problem()).ok()) continue;
    QueuedJob& job = queue_.Add(std::move(stored));
    if (job.stored.attempts >= kMaxAttempts) {
      queue_.Move(job, State::kParked, job.stored.parked_until);
    }
  }
  return absl::OkStatus();
}

void Dispatcher::Submit(const std::shared_ptr<JobListener>& listener, std::vector<Miss> misses) {
  const Demand& demand = listener->demand();
  std::vector<StoredJob> changed;
  for (Miss& miss : misses) {
    // A commit may have come between the caller's lookup and now.
    if (std::optional<v1::Answer> answer = Find(KeyOf(miss.problem), demand)) {
      listener->OnOutcome(miss.ticket, *std::move(answer));
      continue;
    }
    const absl::StatusOr<QueuedJob*> job =
        Enqueue(JobFor(std::move(miss.problem), demand), changed);
    if (!job.ok()) {
      listener->OnOutcome(miss.ticket, job.status());
      continue;
    }
    std::erase_if((*job)->waiters, [](const Waiter& waiter) { return waiter.listener.expired(); });
    (*job)->waiters.push_back({listener, miss.ticket});
  }
  if (changed.empty()) return;
  const absl::Status stored = store_.PutJobs(changed);
  if (stored.ok()) return;
  for (const StoredJob& unstored : changed) {
    QueuedJob& job = *queue_.Find(unstored.name);
    FailWaiters(job, stored);
    queue_.Remove(job);
  }
}

absl::StatusOr<QueuedJob*> Dispatcher::Enqueue(v1::Job wanted, std::vector<StoredJob>& changed) {
  std::string name = JobName(wanted);
  QueuedJob* job = queue_.Find(name);
  if (job == nullptr) {
    RETURN_IF_ERROR(CheckServed(wanted));
    if (queue_.size() >= kMaxJobs) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the queue is full at ", kMaxJobs, " jobs; ask later, or add workers"));
    }
    StoredJob stored;
    stored.name = std::move(name);
    stored.job = std::move(wanted);
    job = &queue_.Add(std::move(stored));
  } else if (job->state == State::kParked) {
    return ParkedError(job->stored);
  } else if (v1::Job& queued = job->stored.job; !AsksAtLeast(queued, wanted)) {
    queued.set_budget_seconds(std::max(queued.budget_seconds(), wanted.budget_seconds()));
    queued.set_exhaustive(queued.exhaustive() || wanted.exhaustive());
  } else {
    return job;
  }
  changed.push_back(job->stored);
  return job;
}

absl::Status Dispatcher::CheckServed(const v1::Job& job) const {
  const Worker* unfit = nullptr;
  for (const auto& [id, worker] : workers_) {
    if (worker.CanRun(job)) return absl::OkStatus();
    if (*worker.target == job.target()) unfit = &worker;
  }
  if (unfit == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("scope.families: no worker for ", job.target(),
                                                    " has ", absl::StrJoin(job.families(), " and "),
                                                    "; choose among ",
                                                    absl::StrJoin(unfit->families, ", ")));
}

absl::StatusOr<Dispatcher::WorkerId> Dispatcher::Join(const v1::Registration& registration,
                                                      SendLease send_lease) {
  const v1::Target& target = registration.device().target();
  if (target.name().empty() || target.name().size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "registration.device.target.name: give a name of 1 to ", kMaxNameBytes, " bytes"));
  }
  RETURN_IF_ERROR(store_.PutTarget(target));
  const WorkerId id = next_number_++;
  Worker& worker = workers_[id];
  worker.id = id;
  worker.target = store_.dictionary().Intern(target.name());
  worker.stack = store_.dictionary().Intern(registration.device().stack());
  worker.families.assign(registration.families().begin(), registration.families().end());
  std::ranges::sort(worker.families);
  worker.send_lease = std::move(send_lease);
  fleet_.Describe(target);
  fleet_.Join(target.name(), worker.stack);

  // Jobs that were queued while the target had no worker have not been checked against any.
  const auto unserved = [&](const QueuedJob& job) { return !CheckServed(job.stored.job).ok(); };
  while (QueuedJob* job = queue_.FirstReady(target.name(), unserved)) {
    Drop(*job, CheckServed(job->stored.job));
  }
  return id;
}

void Dispatcher::Ready(WorkerId id) {
  Worker& worker = workers_.at(id);
  if (QueuedJob* job = LeasedTo(worker)) Abandon(*job, "the worker dropped the lease");
  worker.idle = true;
}

void Dispatcher::Heartbeat(WorkerId id, const v1::Heartbeat& heartbeat) {
  QueuedJob* job = LeasedTo(workers_.at(id));
  if (job == nullptr || job->token != heartbeat.token()) return;
  if (!std::exchange(job->started, true)) queue_.Move(*job, State::kLeased, now_() + job->allowed);
  if (!heartbeat.has_progress()) return;
  for (const Waiter& waiter : job->waiters) {
    if (const auto listener = waiter.listener.lock()) {
      listener->OnProgress(waiter.ticket, heartbeat.progress());
    }
  }
}

absl::Status Dispatcher::Complete(WorkerId id, const v1::Completion& completion) {
  const Worker& worker = workers_.at(id);
  Failure failure = completion.failure();
  if (completion.has_report()) {
    RETURN_IF_ERROR(CheckJob(completion.job(), *worker.target));
    const absl::Status checked = CheckReport(completion.report());
    if (checked.ok()) {
      Accept(worker, completion);
      return absl::OkStatus();
    }
    failure.set_kind(Failure::BROKEN);
    failure.set_message(checked.message());
  }
  QueuedJob* job = LeasedTo(worker);
  if (job != nullptr && job->token == completion.token()) Fail(worker, *job, failure);
  return absl::OkStatus();
}

void Dispatcher::Leave(WorkerId id) {
  const Worker& worker = workers_.at(id);
  QueuedJob* job = LeasedTo(worker);
  if (job != nullptr && !stopping_) Abandon(*job, "the worker died or lost its connection");
  // A job that only this worker had not declined would wait for ever, so the others are asked anew.
  const auto was_declined = [](const QueuedJob& queued) { return !queued.declined_by.empty(); };
  while (QueuedJob* declined = queue_.FirstReady(*worker.target, was_declined)) {
    declined->declined_by.clear();
  }
  fleet_.Leave(*worker.target, worker.stack);
  workers_.erase(id);
}

absl::Time Dispatcher::Advance() {
  if (stopping_) return absl::InfiniteFuture();
  const absl::Time now = now_();
  for (QueuedJob* job = queue_.FirstDue(); job != nullptr && job->due <= now;
       job = queue_.FirstDue()) {
    if (job->state == State::kLeased) {
      Abandon(*job, "the search passed its deadline of " + absl::FormatDuration(job->allowed));
    } else if (job->state == State::kParked) {
      // Nobody waits for it, and whoever asks again starts afresh.
      Drop(*job, ParkedError(job->stored));
    } else {
      queue_.Move(*job, State::kReady);
    }
  }
  for (auto& [id, worker] : workers_) Offer(worker);
  const QueuedJob* next = queue_.FirstDue();
  return next != nullptr ? next->due : absl::InfiniteFuture();
}

void Dispatcher::Offer(Worker& worker) {
  while (worker.idle) {
    QueuedJob* job = queue_.FirstReady(
        *worker.target, [&](const QueuedJob& queued) { return worker.Suits(queued); });
    if (job == nullptr) return;
    const std::optional<Result> known = index_.Get(job->key, worker.target, worker.stack);
    if (known.has_value() && Answers(*known, DemandOf(job->stored.job))) {
      // A job for more families has done its work, or its callers cannot run what was found.
      AnswerWaiters(*job);
      Drop(*job, CannotRunError());
    } else {
      Lease(*job, worker, known);
    }
  }
}

void Dispatcher::Lease(QueuedJob& job, Worker& worker, const std::optional<Result>& known) {
  v1::Lease lease;
  v1::Job& leased = *lease.mutable_job() = job.stored.job;
  const Demand demand = DemandOf(leased);
  for (const v1::Config* hint : index_.Hints(PlaceOf(leased.problem()), demand)) {
    *leased.add_hints() = *hint;
  }
  if (known.has_value()) {
    auto earlier = store_.reader().Measurements(job.key, *known);
    if (!earlier.ok()) return Drop(job, earlier.status());
    for (v1::Measurement& measurement : *earlier) {
      if (demand.Admits(measurement.config().family())) {
        *leased.add_earlier() = std::move(measurement);
      }
    }
  }
  job.token = next_number_++;
  job.allowed = LeaseTime(leased, fleet_.Find(*worker.target).value()->target);
  job.started = false;
  queue_.Move(job, State::kLeased, now_() + job.allowed);
  worker.idle = false;
  worker.job = job.stored.name;
  worker.token = job.token;
  lease.set_token(job.token);
  lease.set_deadline_seconds(absl::ToDoubleSeconds(job.allowed));
  worker.send_lease(std::move(lease));
}

QueuedJob* Dispatcher::LeasedTo(const Worker& worker) {
  QueuedJob* job = queue_.Find(worker.job);
  const bool held = job != nullptr && job->state == State::kLeased && job->token == worker.token;
  return held ? job : nullptr;
}

void Dispatcher::Abandon(QueuedJob& job, const std::string& reason) {
  if (job.started) return CountAttempt(job, reason);
  queue_.Move(job, State::kReady);
}

void Dispatcher::Accept(const Worker& worker, const v1::Completion& completion) {
  const v1::Job& searched = completion.job();
  Result known;
  known.target = worker.target;
  known.stack = worker.stack;
  Commit commit = MergeReport(
      searched, completion.report(),
      index_.Get(KeyOf(searched.problem()), worker.target, worker.stack).value_or(known),
      store_.dictionary());

  // The job goes on if somebody asked more of it while it ran.
  QueuedJob* job = queue_.Find(JobName(searched));
  const bool answered = job != nullptr && Answers(commit.result, DemandOf(job->stored.job));
  const bool finished = answered || (job != nullptr && AsksAtLeast(searched, job->stored.job));
  if (finished) commit.finished_job = job->stored.name;
  const absl::Status written = store_.Write(commit);
  LOG_IF(ERROR, !written.ok()) << "Cannot store a result: " << written.message();
  if (written.ok() && !commit.result.families.empty()) {
    index_.Put(commit.place, std::move(commit.result));
  }
  if (job == nullptr) return;
  if (!written.ok()) return Drop(*job, written);

  AnswerWaiters(*job);
  if (finished) {
    FailWaiters(*job, answered ? CannotRunError() : NoWinnerError(completion.report()));
    queue_.Remove(*job);
  } else if (job == LeasedTo(worker)) {
    queue_.Move(*job, State::kReady);
  }
}

void Dispatcher::Fail(const Worker& worker, QueuedJob& job, const Failure& failure) {
  switch (failure.kind()) {
    case Failure::DRAINING:
      return queue_.Move(job, State::kReady);
    case Failure::OUT_OF_MEMORY:
      if (++job.memory_retries > kMaxMemoryRetries) {
        return Drop(job, absl::ResourceExhaustedError(absl::StrCat(
                             "the device stayed short of memory: ", failure.message())));
      }
      return queue_.Move(job, State::kPaused, now_() + kMemoryRetryPause);
    case Failure::DECLINED:
      job.declined_by.push_back(worker.id);
      if (std::ranges::none_of(workers_, [&](auto& entry) { return entry.second.Suits(job); })) {
        return Drop(job, absl::UnimplementedError(failure.message()));
      }
      return queue_.Move(job, State::kReady);
    default:
      return CountAttempt(job, failure.message());
  }
}

void Dispatcher::CountAttempt(QueuedJob& job, const std::string& reason) {
  StoredJob& stored = job.stored;
  stored.last_failure = reason;
  const bool parked = ++stored.attempts >= kMaxAttempts;
  if (parked) stored.parked_until = now_() + kParkingTime;
  LogFailure(store_.PutJobs({stored}));
  if (!parked) return queue_.Move(job, State::kReady);
  queue_.Move(job, State::kParked, stored.parked_until);
  FailWaiters(job, ParkedError(stored));
}

std::optional<v1::Answer> Dispatcher::Find(const Digest& key, const Demand& demand) const {
  return index_.Find(key, demand, fleet_.Find(demand.target).value()->live_stacks);
}

void Dispatcher::AnswerWaiters(QueuedJob& job) {
  std::erase_if(job.waiters, [&](const Waiter& waiter) {
    const auto listener = waiter.listener.lock();
    if (listener == nullptr) return true;
    std::optional<v1::Answer> answer = Find(job.key, listener->demand());
    if (!answer.has_value()) return false;
    answer->set_cached(false);
    listener->OnOutcome(waiter.ticket, *std::move(answer));
    return true;
  });
}

void Dispatcher::Drop(QueuedJob& job, const absl::Status& error) {
  LogFailure(store_.DeleteJobs({job.stored.name}));
  FailWaiters(job, error);
  queue_.Remove(job);
}

}  // namespace tilesmith
