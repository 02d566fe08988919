#include "kernels/attention/warp/model.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/problem/targets.h"

namespace tilesmith::attention::warp {
namespace {

constexpr double kOverlappedLaunchMicroseconds = 0.8;
constexpr double kLaunchMicroseconds = 2.5;
constexpr double kLoadMicroseconds = 0.8;
constexpr double kShareOfMemoryPeak = 0.92;
// For each multiprocessor.
constexpr double kSharedBytesPerCycle = 128;
constexpr double kIngressBytesPerCycle = 50;

double Real(int64_t value) { return static_cast<double>(value); }

// A little more than the largest, since work never overlaps perfectly.
double Overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

// The steps of a tile: their mean, and the most that any has.
struct Steps {
  double mean = 0;
  double most = 0;
};

Steps SampleSteps(const Task& task, const Shape& shape, int64_t tiles) {
  const int64_t samples = std::min<int64_t>(tiles, 8);
  Steps steps;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t tile = (2 * i + 1) * tiles / (2 * samples);
    const double count = Real(StepsOf(task, shape, task.typical, tile));
    steps.mean += count / Real(samples);
    steps.most = std::max(steps.most, count);
  }
  const double keys = Real(task.extent.seq_kv.typical());
  if (task.traits.lengths == kPacked && task.view.attention.window() == 0) {
    steps.most = std::ceil(keys / shape.keys);
  }
  if (task.traits.block_mask != 0) {
    const v1::Attention::BlockMask& mask = task.view.attention.block_mask();
    const double absent =
        std::pow(1 - mask.percent_kept() / 100.0, mask.per_head() ? shape.heads : 1);
    const double kept = (1 - absent) * std::ceil(keys / shape.keys);
    steps = {std::min(steps.mean, kept), std::min(steps.most, kept)};
  }
  return steps;
}

// The time in which each team of the `resident` blocks on a multiprocessor takes a step.
double StepMicroseconds(const Task& task, const Shape& shape, double resident) {
  const int capability = ComputeCapability(task.target);
  const double megahertz = capability == 80 ? 1400 : 1750;
  // From sm_90 on the peak takes other instructions.
  const double flops_per_cycle = (capability >= 90 ? 0.62 : 1) *
                                 task.target.matrix_flops_per_second() /
                                 (1e6 * megahertz * task.target.units());
  const double slices = shape.key.Slices() + shape.value.Slices();
  // Those of one warp, on one of the four schedulers.
  const double products = 4 * 32.0 * shape.warp_rows * shape.keys * slices / flops_per_cycle;
  const Traits& traits = task.traits;
  const double softmax = shape.ThreadRows() * shape.keys / 4.0 *
                         (8 + 10 * traits.bias + 2 * traits.alibi + 8 * traits.softcap);
  const double reads = 32.0 * (shape.warp_rows * shape.key.Slices() + shape.keys * slices);
  const double warps = resident * shape.teams * shape.warps;
  const double copied = resident * shape.teams * shape.StageBytes();
  const double cycles =
      Overlapped({products + softmax + reads / 64 + 300, warps / 4 * (products + 0.3 * softmax),
                  (warps * reads + copied) / kSharedBytesPerCycle, copied / kIngressBytesPerCycle});
  return Overlapped({cycles / megahertz, kLoadMicroseconds / shape.stages});
}

double MergeMicroseconds(const Tiling& tiling) {
  const Shape& shape = tiling.shape;
  double us = 0.2 + shape.Items() * shape.teams / 10e3;
  if (shape.cluster > 1) us += 0.3 + shape.Items() * kItemBytes / 25e3;
  if (shape.gather > 1) us += 1 + tiling.choice.parts * shape.Share() * kItemBytes / 80e3;
  return us;
}

}  // namespace

double PredictMicroseconds(const Task& task, const Tiling& tiling) {
  const Shape& shape = tiling.shape;
  const v1::Target& target = task.target;
  const int64_t stream_tiles = CeilDiv(int64_t{task.typical.queries} * shape.heads, shape.rows);
  const Steps steps = SampleSteps(task, shape, stream_tiles);
  const int splits = shape.cluster * tiling.choice.parts;
  const double blocks = Real(task.Streams() * stream_tiles * splits);
  // The system keeps 1 KiB of shared memory for each block.
  const double room = Real(std::min<int64_t>(
      shape.Blocks(), (target.shared_memory_bytes() + 1024) / (shape.SharedBytes() + 1024)));
  // Large clusters leave some multiprocessors out.
  const double units = target.units() * (shape.cluster > 2 ? 0.91 : 1);
  const double ends = kLoadMicroseconds + MergeMicroseconds(tiling);
  const double memory =
      1e6 * task.least_bytes / (kShareOfMemoryPeak * target.memory_bytes_per_second());
  const double teams = splits * shape.teams;
  const auto wave = [&](double count) {
    const double resident = std::ceil(count / units);
    const double busy = std::max(steps.mean / teams, std::min(steps.mean, 1.0)) *
                        StepMicroseconds(task, shape, resident);
    return Overlapped({busy + ends / resident, memory * count / blocks});
  };
  const double at_once = std::floor(units * room);
  const double rest = std::fmod(blocks, at_once);
  const double all = std::floor(blocks / at_once) * wave(at_once) + (rest > 0 ? wave(rest) : 0);
  const double longest = std::ceil(steps.most / teams) * StepMicroseconds(task, shape, 1);
  // Blocks that fill more than half the device pile up beside the previous kernel's.
  const double crowding = 2 * blocks > target.units() && blocks < at_once ? 1 : 0;
  return crowding + (task.overlaps ? kOverlappedLaunchMicroseconds : kLaunchMicroseconds) + ends +
         std::max(all, longest);
}

}  // namespace tilesmith::attention::warp
