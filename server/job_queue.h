// The unfinished jobs in memory: their order, their states and their timers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/answer.pb.h"
#include "server/selection.h"
#include "storage/records.h"

namespace tilesmith {

// A caller that waits for jobs. It tells its problems apart by tickets of its own choosing.
class JobListener {
 public:
  virtual ~JobListener() = default;

  virtual const Demand& demand() const = 0;

  // These run on the dispatcher's thread and must not block. OnOutcome comes once for each ticket.
  virtual void OnProgress(int ticket, const v1::Progress& progress) = 0;
  virtual void OnOutcome(int ticket, absl::StatusOr<v1::Answer> outcome) = 0;
};

struct Waiter {
  std::weak_ptr<JobListener> listener;
  int ticket = 0;
};

// A job's identity: its problem's key, its target and its families.
std::string JobName(const v1::Job& job);

struct QueuedJob {
  enum class State : uint8_t { kReady, kLeased, kPaused, kParked };

  StoredJob stored;
  Digest key = {};
  std::vector<Waiter> waiters;
  // The workers that have declined it.
  std::vector<uint64_t> declined_by;
  int memory_retries = 0;

  // Of the current lease. `started`: its first heartbeat has come.
  uint64_t token = 0;
  absl::Duration allowed;
  bool started = false;

  // JobQueue alone changes these.
  uint64_t sequence = 0;
  State state = State::kReady;
  absl::Time due = absl::InfiniteFuture();
};

// For one thread at a time. A reference to a job is valid until its Remove.
class JobQueue {
 public:
  QueuedJob* Find(const std::string& name);

  // The name is new. The job is ready, behind all others.
  QueuedJob& Add(StoredJob stored);
  void Remove(QueuedJob& job);

  // A job that becomes ready again regains its old place.
  void Move(QueuedJob& job, QueuedJob::State state, absl::Time due = absl::InfiniteFuture());

  // The oldest of the target's ready jobs that `suits`, or null.
  QueuedJob* FirstReady(const std::string& target, absl::FunctionRef<bool(const QueuedJob&)> suits);

  // The job that is due first, or null if none has a time.
  QueuedJob* FirstDue();

  size_t size() const { return jobs_.size(); }

 private:
  absl::node_hash_map<std::string, QueuedJob> jobs_;
  // By target, then by sequence.
  std::map<std::string, std::map<uint64_t, QueuedJob*>> ready_;
  std::map<std::pair<absl::Time, uint64_t>, QueuedJob*> timers_;
  uint64_t next_sequence_ = 0;
};

}  // namespace tilesmith
