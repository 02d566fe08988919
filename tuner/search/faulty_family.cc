#include "tuner/search/faulty_family.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/families.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/gemm_view.h"
#include "proto/status.h"
#include "tuner/search/faulty_kernel.h"

namespace tilesmith {
namespace {

class Faulty final : public Family {
 public:
  std::string_view name() const override { return "faulty"; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CPU; }

  std::vector<Candidate> Enumerate(const v1::Problem& /*problem*/, const v1::Target& /*target*/,
                                   int /*limit*/) const override {
    std::vector<Candidate> candidates;
    for (const Fault fault : {Fault::kCrash, Fault::kHang, Fault::kHalfWrite, Fault::kOverrun}) {
      Candidate& candidate = candidates.emplace_back();
      candidate.config.set_family(name());
      (*candidate.config.mutable_parameters())["fault"] = static_cast<int>(fault);
      candidate.code = static_cast<uint64_t>(fault);
      candidate.predicted_us = 1;
    }
    return candidates;
  }

  // The right product comes first, so that nothing but the fault can make a candidate lose.
  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    const Family& cpu = *FindFamily("cpu");
    ASSIGN_OR_RETURN(Recipe recipe,
                     cpu.Build(problem, target, cpu.Enumerate(problem, target, 1)[0].config));
    PlanBuilder plan(problem, target);
    plan.AddKernel({.source = "", .prebuilt = FaultyKernel()[0].second}, "Misbehave", 1, 1)
        .Pointer(plan.Operand("c"))
        .Int64(GemmView(problem).c.SpanBytes())
        .Int32(config.parameters().at("fault"));
    const Recipe fault = std::move(plan).Finish(0);
    *recipe.plan.add_steps() = fault.plan.steps(0);
    recipe.programs.push_back(fault.programs[0]);
    return recipe;
  }
};

}  // namespace

const Family& FaultyFamily() {
  static const absl::NoDestructor<Faulty> family;
  return *family;
}

}  // namespace tilesmith
