// A worker on one of this machine's devices, in this process.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tuner/search/tuner.h"
#include "tuner/worker/worker.h"

namespace tilesmith {

// Works until it is destroyed.
struct LocalWorker {
  // It fills in the options' binary cache. Fails as CreateDeviceTuner and Worker::Start do.
  static absl::StatusOr<LocalWorker> Start(const std::string& device, WorkerOptions worker);

  std::unique_ptr<Tuner> tuner;
  // After the tuner, which it uses.
  std::unique_ptr<Worker> worker;
};

}  // namespace tilesmith
