// The expected time of a Hopper config: an analytic estimate, times a learned correction.
#pragma once

#include <vector>

#include "kernels/gemm/hopper/choice.h"

namespace tilesmith::hopper {

// The parts of the analytic estimate, in microseconds.
struct Estimate {
  // What each of these would take if it alone set the pace. The first four are one block's.
  double products;
  double ingress;
  double latency;
  double issue;
  double memory;
  double cache;
  // What comes on top.
  double stores;
  double sharing;
  double total;
};

// It is quick, and depends on neither `prefetch`, `lead` nor `stagger`.
Estimate EstimateOf(const Product& product, const Tiling& tiling);

// What the correction is learned from.
std::vector<float> FeaturesOf(const Product& product, const Tiling& tiling,
                              const Estimate& estimate);

double PredictMicroseconds(const Product& product, const Tiling& tiling, const Estimate& estimate);

}  // namespace tilesmith::hopper
