// The Estimate call, apart from gRPC.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "proto/estimation_service.pb.h"
#include "server/fleet.h"
#include "server/index.h"
#include "tuner/cost/prediction_cache.h"

namespace tilesmith {

// Only reads the fleet and the index, which must outlive it. Thread-safe.
class Estimator {
 public:
  Estimator(const Fleet& fleet, const Index& index) : fleet_(fleet), index_(index) {}

  // Blocks for a few milliseconds per new problem. Fails as estimation_service.proto says, or with
  // CANCELLED soon after `is_cancelled` holds.
  absl::StatusOr<v1::EstimateResponse> Estimate(const v1::EstimateRequest& request,
                                                const std::function<bool()>& is_cancelled = {});

 private:
  const Fleet& fleet_;
  const Index& index_;
  PredictionCache predictions_;
};

}  // namespace tilesmith
