// The counts and the time of some launches.
#pragma once

#include <algorithm>
#include <array>

#include "proto/estimate.pb.h"
#include "tuner/cost/count.h"

namespace tilesmith::cost {

struct Figures {
  enum Counted { kDense, kUseful, kExecuted, kBytes, kCalls, kCounts };
  // Microseconds. Those from kCompute on are parts of kLatency.
  enum Timed {
    kLatency,
    kLow,
    kHigh,
    kCompute,
    kMemory,
    kLaunch,
    kMeasured,
    kUncalibrated,
    kTimes
  };

  // One after the other.
  void Add(const Figures& other) {
    for (int i = 0; i < kCounts; ++i) counts[i] += other.counts[i];
    for (int i = 0; i < kTimes; ++i) us[i] += other.us[i];
    source = std::max(source, other.source);
  }

  // One or the other: the larger of each count, and the times of the slower.
  void KeepLarger(const Figures& other) {
    for (int i = 0; i < kCounts; ++i) counts[i] = std::max(counts[i], other.counts[i]);
    const double high = std::max(us[kHigh], other.us[kHigh]);
    if (other.us[kLatency] > us[kLatency]) us = other.us;
    us[kHigh] = high;
    source = std::max(source, other.source);
  }

  // Done `runs` times, of which `turns` follow one another and the rest run beside them.
  Figures Repeated(Count runs, Count turns) const {
    Figures total = *this;
    for (Count& count : total.counts) count *= runs;
    for (double& time : total.us) time *= static_cast<double>(turns.value());
    return total;
  }

  bool overflowed() const { return std::ranges::any_of(counts, &Count::overflowed); }

  void WriteFlops(v1::Flops& flops) const {
    flops.set_dense(counts[kDense].value());
    flops.set_useful(counts[kUseful].value());
    flops.set_executed(counts[kExecuted].value());
  }

  // Sets the source, the counts, the latency, the bound and whether it is calibrated.
  void WriteTo(v1::Estimate& estimate) const {
    estimate.set_source(source ? source : v1::Answer::PREDICTED);
    WriteFlops(*estimate.mutable_flops());
    estimate.set_bytes(counts[kBytes].value());
    estimate.mutable_latency()->set_us(us[kLatency]);
    estimate.mutable_latency()->set_low_us(us[kLow]);
    estimate.mutable_latency()->set_high_us(us[kHigh]);
    estimate.set_calibrated(us[kUncalibrated] == 0);
    if (us[kLatency] == 0) return;
    const double largest = std::max({us[kCompute], us[kMemory], us[kLaunch]});
    estimate.set_bound(largest == us[kCompute]  ? v1::Estimate::COMPUTE
                       : largest == us[kMemory] ? v1::Estimate::MEMORY
                                                : v1::Estimate::LAUNCH);
  }

  std::array<Count, kCounts> counts;
  std::array<double, kTimes> us{};
  // The sources are numbered from the strongest to the weakest.
  v1::Answer::Source source = v1::Answer::SOURCE_UNSPECIFIED;
};

}  // namespace tilesmith::cost
