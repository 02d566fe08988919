#include "kernels/attention/backward/model.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tilesmith::attention::backward {
namespace {

constexpr int kSampledBlocks = 64;

// These are fitted to an H100 and an H200, but for the guesses about soft-capping and ALiBi. Cycles
// are those of the clock that the target's peak rate assumes, so they include what the power limit
// costs.
constexpr double kLaunchUs = 2.9;
constexpr double kMemoryShare = 0.9;
// A step: its products over their least time, and cycles for itself, for each score and for each
// byte of dQ that it adds.
constexpr double kProductRatio = 1.1;
constexpr double kStepCycles = 360;
constexpr double kScoreCycles = 0.012;
constexpr double kBiasCycles = 0.23;
constexpr double kSoftcapCycles = 0.1;
constexpr double kAlibiCycles = 0.03;
constexpr double kShareCycles = 0.022;
// A block: itself, 64 KiB of kept rows without and with splits, and the steps that its first and
// last share of dQ add.
constexpr double kBlockUs = 1.2;
constexpr double kKeptUs = 1;
constexpr double kSplitKeptUs = 1.7;
constexpr double kFusedSteps = 1.7;
// From one block's sum to the next one's in the same tile of dQ, at the start and later.
constexpr double kFirstTurnUs = 1.4;
constexpr double kTurnUs = 3.1;
// The share of a later wait that buffers do not hide.
constexpr double kStallShare = 0.11;
// The share of the waits that remains without a fixed order.
constexpr double kUnorderedWaits = 0.2;
// Half of the reads miss when this many times the cache's size is read between two uses.
constexpr double kCacheReach = 2;
// What it adds to a pass if all of them do.
constexpr double kMissDelay = 0.14;

double StepMicroseconds(const Task& task, const Shape& shape) {
  const Traits& traits = task.traits;
  const double score_cycles = kScoreCycles + traits.bias * kBiasCycles +
                              traits.softcap * kSoftcapCycles + traits.alibi * kAlibiCycles;
  const double cycles = kStepCycles + kProductRatio * shape.StepFlops() / 4096 +
                        score_cycles * shape.Rows() * shape.columns +
                        kShareCycles * shape.ShareBytes();
  return cycles * 4096e6 * task.target.units() / task.target.matrix_flops_per_second();
}

double MoveMicroseconds(const Task& task, double bytes) {
  return 1e6 * bytes / (kMemoryShare * task.target.memory_bytes_per_second());
}

// A pass as it is scheduled.
class PassModel {
 public:
  PassModel(const Task& task, const Choice& choice, const Shape& shape, const Steps& steps)
      : task_(task),
        choice_(choice),
        shape_(shape),
        units_(task.target.units()),
        splits_(shape.KeepsKeys() ? choice.splits : 1),
        blocks_(static_cast<double>(steps.blocks) * splits_),
        lines_(static_cast<double>(task.Lines(shape.KeepsKeys())) * splits_),
        band_(std::min(static_cast<double>(BandOf(task, choice, shape)), lines_)),
        steps_(static_cast<double>(steps.total)),
        longest_(std::max(static_cast<double>(steps.longest), 1.0) / splits_),
        waves_(blocks_ / units_) {}

  struct Time {
    double us;
    // The share of it in which a multiprocessor is not left to the next pass.
    double occupancy;
  };

  Time Estimate() const {
    const double step_us = StepMicroseconds(task_, shape_);
    const double block_us = kBlockUs +
                            (splits_ > 1 ? kSplitKeptUs : kKeptUs) * shape_.KeptBytes() / 65536 +
                            (shape_.pass == kFused ? kFusedSteps * step_us : 0);
    const double mean_us = steps_ / blocks_ * step_us + block_us;
    const double busy = BusyMicroseconds(mean_us, std::ceil(longest_) * step_us + block_us);
    const double misses = Misses();
    const double moving = MoveMicroseconds(task_, Bytes(misses));
    return {std::cbrt(busy * busy * busy + moving * moving * moving) * (1 + kMissDelay * misses),
            waves_ * mean_us / busy};
  }

 private:
  // For blocks of these lengths.
  double BusyMicroseconds(double mean_us, double longest_us) const {
    // Equal blocks end in a part of a wave, and unequal ones with the last band's longest.
    const double evenness = std::pow(std::min(mean_us / longest_us, 1.0), 3);
    const double first_round = shape_.KeepsKeys() && choice_.rounds > 1 ? 0.54 : 1;
    const double last_start = waves_ * (1 - band_ / lines_) * first_round - 0.44;
    const double us = std::max((waves_ + evenness * (std::ceil(waves_) - waves_)) * mean_us,
                               std::max(last_start, 0.0) * mean_us + longest_us);
    if (shape_.pass != kFused) return us;
    const double ahead = (std::clamp(units_ / band_, 1.0, std::max(blocks_ / lines_, 1.0)) - 1) / 2;
    const double stall_us = std::max(kTurnUs - band_ * mean_us / units_, 0.0) * kStallShare;
    return us + ahead * (kFirstTurnUs + std::max(waves_ - 1, 0.0) * stall_us) *
                    (choice_.unordered != 0 ? kUnorderedWaits : 1);
  }

  // The share of the steps that find their tile gone from the cache. The first wave keeps one pace.
  double Misses() const {
    if (!shape_.KeepsKeys()) return 0;
    // The steps that all blocks take between two blocks' visits to a tile of queries.
    double apart = band_ * steps_ / blocks_;
    if (task_.view.attention.window() > 0) {
      apart += 2 * units_ * static_cast<double>(task_.view.group()) * shape_.Rows() /
               shape_.columns / splits_;
    }
    const double reach = apart * (shape_.StageBytes() + shape_.ShareBytes()) /
                         (kCacheReach * static_cast<double>(task_.target.cache_bytes()));
    return reach * reach / (1 + reach * reach) * std::max(1 - 1 / waves_, 0.0);
  }

  // What passes between the cache and memory.
  double Bytes(double misses) const {
    const double sharers = std::max(steps_ / lines_ / longest_, 1.0);
    const double tile_bytes = shape_.StageBytes() + shape_.ShareBytes();
    return steps_ *
               (misses * (tile_bytes + shape_.ShareBytes()) + (1 - misses) * tile_bytes / sharers) +
           blocks_ * shape_.KeptBytes() * (splits_ > 1 ? 3 : 2);
  }

  const Task& task_;
  const Choice& choice_;
  const Shape& shape_;
  const double units_;
  const double splits_;
  const double blocks_;
  const double lines_;
  const double band_;
  const double steps_;
  const double longest_;
  const double waves_;
};

}  // namespace

Model::Model(const Task& task, std::vector<Shape> shapes)
    : task_(task), shapes_(std::move(shapes)) {
  for (const Shape& shape : shapes_) steps_.emplace_back(task, shape, 1, kSampledBlocks);
}

bool Model::HasShortBlocks() const {
  const Steps& steps = steps_[0];
  return task_.traits.causal != 0 && task_.traits.lengths != kPacked &&
         steps.total / steps.blocks < steps.longest * 3 / 4;
}

double Model::Microseconds(const Choice& choice) const {
  const auto tokens = [](const HeadsTensor& tensor) {
    return static_cast<double>((tensor.batch * tensor.heads * tensor.tokens).typical());
  };
  const AttentionView& view = task_.view;
  double bytes = tokens(view.q) * 4 * view.value_dim;
  double us = 2 * kLaunchUs;
  if (choice.splits > 1) {
    bytes += tokens(view.k) * (4 * choice.splits + 2) * (view.head_dim + view.value_dim);
  }
  if (choice.splits > 1) us += kLaunchUs;
  // The second pass fills what the first leaves idle.
  double start_us = 0;
  double end_us = 0;
  for (size_t i = 0; i < shapes_.size(); ++i) {
    const PassModel::Time time = PassModel(task_, choice, shapes_[i], steps_[i]).Estimate();
    end_us = std::max(end_us, start_us + time.us);
    start_us += time.us * time.occupancy;
  }
  return us + end_us + MoveMicroseconds(task_, bytes);
}

}  // namespace tilesmith::attention::backward
