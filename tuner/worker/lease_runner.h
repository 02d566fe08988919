// What a worker does with one lease, apart from talking to the server.
#pragma once

#include <functional>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "proto/worker_service.pb.h"
#include "tuner/search/tuner.h"
#include "tuner/worker/gpu_lock.h"

namespace tilesmith {

// The references must outlive the call that is given them.
struct LeaseContext {
  Tuner& tuner;
  const GpuLock& gpu_lock;
  // Abandons the search after its current candidate.
  const absl::Notification& stop;
  // Called once the GPU is locked, and then after each candidate.
  std::function<void(const v1::Heartbeat&)> send_heartbeat;
  std::function<absl::Time()> now = absl::Now;
  // Whether the server has cancelled the job, which also abandons the search.
  std::function<bool()> revoked = [] { return false; };
};

// Runs the lease's job under the GPU's lock, and blocks until it ends, is stopped or passes its
// deadline. A job with anything in it that this version does not know is declined untried.
v1::Completion RunLease(const v1::Lease& lease, const LeaseContext& context);

}  // namespace tilesmith
