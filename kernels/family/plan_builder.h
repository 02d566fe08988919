// Writes plans.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/family/family.h"
#include "kernels/problem/expression.h"

namespace tilesmith {

// Appends arguments to one launch, in the order of the kernel's parameters or of their members.
class KernelBuilder {
 public:
  explicit KernelBuilder(v1::KernelLaunch& launch) : launch_(&launch) {}

  v1::KernelLaunch& launch() { return *launch_; }

  KernelBuilder& Pointer(const v1::Address& address);
  KernelBuilder& Int32(const Expr& value);
  KernelBuilder& Int64(const Expr& value);
  KernelBuilder& Float(float value);
  // The float that the plan is given at this position.
  KernelBuilder& Scalar(int index);
  KernelBuilder& Map(const v1::TensorMap& map);

 private:
  v1::KernelLaunch* launch_;
};

class PlanBuilder {
 public:
  // Starts a plan with the problem's sizes, operands and scalars, and no steps.
  PlanBuilder(const v1::Problem& problem, const v1::Target& target);

  // The null address if the problem has no such operand.
  v1::Address Operand(std::string_view name) const;
  // A part of the workspace that nothing else in this plan uses, aligned to 256 bytes.
  v1::Address Scratch(const Expr& bytes);
  v1::Address Counters();

  KernelBuilder AddKernel(Program program, std::string_view entry, const Expr& blocks, int threads);
  v1::Step& AddLibraryCall() { return *recipe_.plan.add_steps(); }

  Recipe Finish(uint64_t executed_flops) &&;

 private:
  Recipe recipe_;
  bool has_workspace_ = false;
  Expr scratch_bytes_;
};

}  // namespace tilesmith
