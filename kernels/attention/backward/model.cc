#include "kernels/attention/backward/model.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tilesmith::attention::backward {
namespace {

constexpr int kSampledBlocks = 16;
constexpr double kLaunchUs = 2;
constexpr double kBlockUs = 2;
// From one block's sum to the next one's in the same tile of dQ.
constexpr double kTurnUs = 1.5;
constexpr double kProductShare = 0.73;
constexpr double kMemoryShare = 0.8;

double StepMicroseconds(const Task& task, const Shape& shape) {
  const int x = 64 * ChunksOf(shape.x_size);
  const int y = 64 * ChunksOf(shape.y_size);
  const double pairs = shape.Rows() * shape.columns;
  const double sizes = 2 * x + y + (shape.KeepsKeys() ? y : 0) + (shape.pass == kFused ? x : 0);
  // In cycles: the tensor cores, and the shared memory that feeds them.
  const double products = pairs * sizes / 2048;
  const double shared = products / 2 + (shape.Rows() * 2.0 * (x + y) + shape.StageBytes() +
                                        3.0 * shape.HandedBytes() + 2.0 * shape.ShareBytes()) /
                                           128;
  const double cycles_per_us = task.target.matrix_flops_per_second() / task.target.units() / 4096e6;
  return std::max(products, shared) / kProductShare / cycles_per_us;
}

double MoveMicroseconds(const Task& task, double bytes) {
  return 1e6 * bytes / (kMemoryShare * task.target.memory_bytes_per_second());
}

double PassMicroseconds(const Task& task, const Choice& choice, const Shape& shape,
                        const Steps& steps) {
  const double units = task.target.units();
  const double splits = shape.KeepsKeys() ? choice.splits : 1;
  const double blocks = static_cast<double>(steps.blocks) * splits;
  const double lines = static_cast<double>(task.Lines(shape.KeepsKeys())) * splits;
  const double band = std::min(static_cast<double>(BandOf(task, choice, shape)), lines);
  const double step_us = StepMicroseconds(task, shape);
  const double total_us = static_cast<double>(steps.total) * step_us + blocks * kBlockUs;
  const double longest_us =
      std::ceil(static_cast<double>(steps.longest) / splits) * step_us + kBlockUs;
  const double mean_us = total_us / blocks;
  const double waves = blocks / units;
  const double evenness = std::pow(mean_us / longest_us, 3);
  const double later = shape.KeepsKeys() && choice.rounds > 1 ? 0.25 : 0;
  double us =
      std::max(total_us / units + evenness * (std::ceil(waves) - waves) * mean_us,
               total_us / units * (1 - band / lines) * (1 - later) - mean_us / 2 + longest_us);
  us = std::max(us, longest_us);
  if (shape.pass == kFused && choice.unordered == 0) {
    const double chain = std::clamp(units / band, 1.0, blocks / lines) - 1;
    us += chain / 2 * (kTurnUs + waves * std::max(kTurnUs - band * mean_us / units, 0.0) / 2);
  }
  const double reach = band * mean_us / step_us * (shape.StageBytes() + shape.ShareBytes());
  if (!shape.KeepsKeys()) return us;
  return us * (1 + 0.04 * std::log2(std::max(2 * reach / task.target.cache_bytes(), 1.0)));
}

}  // namespace

Model::Model(const Task& task, std::vector<Shape> shapes)
    : task_(task), shapes_(std::move(shapes)) {
  for (const Shape& shape : shapes_) steps_.emplace_back(task, shape, kSampledBlocks);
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
  double us = kLaunchUs;
  if (choice.splits > 1) {
    bytes += tokens(view.k) * (4 * choice.splits + 2) * (view.head_dim + view.value_dim);
  }
  if (choice.splits > 1) us += kLaunchUs;
  for (size_t i = 0; i < shapes_.size(); ++i) {
    us += kLaunchUs + PassMicroseconds(task_, choice, shapes_[i], steps_[i]);
  }
  return us + MoveMicroseconds(task_, bytes);
}

}  // namespace tilesmith::attention::backward
