#include "tuner/measure/workload.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

enum Slot : uint8_t { kUnwritten, kOperands, kWorkspaceGuards, kCounters, kSlots };

constexpr int64_t kTotalsBytes = kSlots * sizeof(uint64_t);

int FindOutput(const std::vector<Tensor>& tensors) {
  return static_cast<int>(std::ranges::find(tensors, Tensor::Role::kOutput, &Tensor::role) -
                          tensors.begin());
}

// Uneven groups, as a router makes them. One in eight is empty.
std::vector<int32_t> RandomGroupEnds(int64_t groups, int64_t rows) {
  std::mt19937 random(groups);
  std::vector<double> ends(groups);
  double total = 0;
  for (int64_t i = 0; i < groups; ++i) {
    if (i % 8 != 2) total += static_cast<double>(50 + random() % 100);
    ends[i] = total;
  }
  std::vector<int32_t> scaled(groups);
  std::ranges::transform(ends, scaled.begin(), [&](double end) {
    return static_cast<int32_t>(std::lround(end / total * static_cast<double>(rows)));
  });
  return scaled;
}

}  // namespace

absl::Status GuardedWorkspace::Reset(int64_t bytes) {
  bytes = RoundUp(std::max(bytes, kCounterBytes), 256);
  if (bytes > capacity_) {
    memory_.reset();
    capacity_ = 0;
    ASSIGN_OR_RETURN(memory_, device_.Allocate(bytes + 2 * kGuardBytes));
    capacity_ = bytes;
  }
  bytes_ = bytes;
  RETURN_IF_ERROR(device_.Fill(memory_.get(), 0xFF, bytes + 2 * kGuardBytes));
  return device_.Fill(data(), 0, kCounterBytes);
}

Workload::Workload(Harness& harness, v1::Problem problem)
    : harness_(harness),
      problem_(std::move(problem)),
      tensors_(OperandsOf(problem_)),
      output_(FindOutput(tensors_)),
      // All ones would be -1, which an integer product may well give.
      poison_(tensors_[output_].dtype == v1::INT32 ? 0x7F : 0xFF),
      footprint_(FootprintOf(problem_, harness.device().description().target())) {}

absl::StatusOr<std::unique_ptr<Workload>> Workload::Create(Harness& harness,
                                                           const v1::Problem& problem, int64_t size,
                                                           bool rotated) {
  std::unique_ptr<Workload> workload(new Workload(harness, AtSize(problem, size)));
  Workload& self = *workload;
  Footprint& footprint = self.footprint_;
  if (problem.has_range()) self.sizes_ = {size};
  if (!rotated) footprint.sets = 1;
  ASSIGN_OR_RETURN(self.memory_, harness.device().Allocate(footprint.sets * footprint.set_bytes));
  ASSIGN_OR_RETURN(self.totals_, harness.device().Allocate(kTotalsBytes));
  for (int set = 0; set < footprint.sets; ++set) {
    std::vector<void*>& operands = self.operands_.emplace_back();
    for (const int64_t offset : footprint.offsets) {
      operands.push_back(self.memory_.get() + set * footprint.set_bytes + offset);
    }
  }
  for (size_t i = 0; i < self.tensors_.size(); ++i) {
    self.inputs_.operands[self.tensors_[i].name] = self.operands_[0][i];
  }
  for (size_t i = 0; i < ScalarsOf(problem).size(); ++i) {
    self.inputs_.scalars.push_back(i % 2 == 0 ? 0.75F : -1.5F);
  }
  RETURN_IF_ERROR(self.FillInputs());
  const auto reference = problem.has_conv() ? ConvReference : GemmReference;
  ASSIGN_OR_RETURN(self.expectations_, reference(harness, self.problem_, self.inputs_));
  std::vector<int64_t> offsets(self.expectations_.size());
  std::ranges::transform(self.expectations_, offsets.begin(), &Expectation::offset);
  ASSIGN_OR_RETURN(self.sampled_offsets_, harness.Upload(offsets));
  return workload;
}

absl::Status Workload::FillInputs() {
  Device& device = harness_.device();
  RETURN_IF_ERROR(device.Fill(memory_.get(), poison_, footprint_.set_bytes));
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    if (tensor.role == Tensor::Role::kOutput) continue;
    if (tensor.role == Tensor::Role::kGroupEnds) {
      inputs_.group_ends = RandomGroupEnds(tensor.columns.typical(), problem_.gemm().m());
      RETURN_IF_ERROR(
          device.Copy(operands_[0][i], inputs_.group_ends.data(), tensor.SpanBytes().typical()));
      continue;
    }
    // Scales bring int8 down to about 1, so that a 16-bit output does not overflow.
    const bool is_scale = tensor.role == Tensor::Role::kScale;
    const float unit = is_scale && tensors_[1].dtype == v1::INT8 ? 1.0F / 128 : 1;
    RETURN_IF_ERROR(harness_.RunOver("Fill", tensor, operands_[0][i],
                                     {static_cast<int64_t>(i + 1), int32_t{tensor.dtype},
                                      is_scale ? unit : 0, is_scale ? unit / 2 : 1}));
  }
  for (int64_t sets = 1; sets < footprint_.sets; sets *= 2) {
    RETURN_IF_ERROR(device.Copy(memory_.get() + sets * footprint_.set_bytes, memory_.get(),
                                std::min(sets, footprint_.sets - sets) * footprint_.set_bytes));
  }
  RETURN_IF_ERROR(device.Fill(totals_.get(), 0, kTotalsBytes));
  RETURN_IF_ERROR(EnqueueChecksum(0, memory_.get(), footprint_.set_bytes, 0));
  return device.Copy(&clean_checksum_, totals_.get(), sizeof(clean_checksum_));
}

LaunchArguments Workload::Arguments(int set, const GuardedWorkspace& workspace,
                                    Stream stream) const {
  return {.operands = operands_[set],
          .sizes = sizes_,
          .scalars = inputs_.scalars,
          .workspace = workspace.data(),
          .workspace_bytes = workspace.bytes(),
          .stream = stream};
}

absl::Status Workload::EnqueuePoison(int slot) {
  return harness_.RunOver(
      "Poison", tensors_[output_], operands_[0][output_],
      {totals_.get() + slot * sizeof(uint64_t), int32_t{tensors_[output_].dtype},
       static_cast<int32_t>(poison_ * 0x01010101U)});
}

absl::Status Workload::EnqueueChecksum(int slot, std::byte* data, int64_t bytes, int64_t blank) {
  return harness_.Run("Checksum", bytes / 8,
                      {data, totals_.get() + slot * sizeof(uint64_t), blank});
}

absl::Status Workload::PoisonOutput() { return EnqueuePoison(kUnwritten); }

absl::StatusOr<std::optional<Defect>> Workload::Check(const GuardedWorkspace& workspace) {
  ASSIGN_OR_RETURN(const std::vector<double> values,
                   harness_.Gather(tensors_[output_].dtype, operands_[0][output_],
                                   sampled_offsets_.get(), std::ssize(expectations_)));
  RETURN_IF_ERROR(harness_.device().Fill(totals_.get(), 0, kTotalsBytes));
  RETURN_IF_ERROR(EnqueuePoison(kUnwritten));
  RETURN_IF_ERROR(EnqueueChecksum(kOperands, memory_.get(), footprint_.set_bytes, 0));
  RETURN_IF_ERROR(EnqueueChecksum(kCounters, workspace.data(), kCounterBytes, 0));
  for (std::byte* guard : {workspace.data() - kGuardBytes, workspace.data() + workspace.bytes()}) {
    RETURN_IF_ERROR(EnqueueChecksum(kWorkspaceGuards, guard, kGuardBytes, -1));
  }
  ASSIGN_OR_RETURN(const std::vector<uint64_t> totals,
                   harness_.Download<uint64_t>(totals_.get(), kSlots));
  if (totals[kOperands] != clean_checksum_) {
    RETURN_IF_ERROR(FillInputs());
    return Defect{v1::Measurement::OVERRAN, "it wrote to an input, to padding or to a guard zone"};
  }
  if (totals[kWorkspaceGuards] != 0) {
    return Defect{v1::Measurement::OVERRAN, "it wrote outside its workspace"};
  }
  if (totals[kCounters] != 0) return Defect{v1::Measurement::WRONG_RESULT, "it left counters set"};
  if (totals[kUnwritten] != 0) {
    return Defect{v1::Measurement::WRONG_RESULT,
                  absl::StrFormat("%d of %d outputs are unwritten or not finite",
                                  totals[kUnwritten], tensors_[output_].Elements().typical())};
  }
  return Compare(values);
}

std::optional<Defect> Workload::Compare(const std::vector<double>& values) const {
  double errors = 0;
  double bounds = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const Expectation& expected = expectations_[i];
    const double error = std::abs(values[i] - expected.value);
    if (error > 2 * expected.bound) {
      return Defect{
          v1::Measurement::WRONG_RESULT,
          absl::StrFormat("the output at offset %d is %.9g, and should be %.9g within %.3g",
                          expected.offset, values[i], expected.value, 2 * expected.bound)};
    }
    errors += error * error;
    bounds += expected.bound * expected.bound;
  }
  if (errors <= bounds) return std::nullopt;
  return Defect{v1::Measurement::WRONG_RESULT,
                absl::StrFormat("the error's norm is %.3g times what rounding explains",
                                std::sqrt(errors / bounds))};
}

}  // namespace tilesmith
