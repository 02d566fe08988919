#include "kernels/gemm/cpu/family.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/family/parameters.h"
#include "kernels/gemm/cpu/kernel.h"
#include "kernels/gemm/output.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// The kernel's register tile.
constexpr int kRows = 6;
constexpr int kColumns = 32;

struct Choice {
  int block_m = kRows;
  int block_n = kColumns;
};

constexpr Parameter<Choice> kParameters[] = {{"block_m", &Choice::block_m, 1024},
                                             {"block_n", &Choice::block_n, 1024}};

Expr Blocks(const GemmView& view, const Choice& choice) {
  return view.batch * CeilDiv(view.m, choice.block_m) * CeilDiv(view.n, choice.block_n);
}

double Predict(const GemmView& view, const v1::Target& target, const Choice& choice) {
  // What packing an input and storing an output cost, in FLOPs.
  constexpr double kPackCost = 80;
  constexpr double kStoreCost = 300;
  constexpr double kStartMicroseconds = 30;
  const auto rows =
      static_cast<double>(std::min<int64_t>(choice.block_m, RoundUp(view.m.typical(), kRows)));
  const auto columns =
      static_cast<double>(std::min<int64_t>(choice.block_n, RoundUp(view.n.typical(), kColumns)));
  const double flops =
      static_cast<double>(view.k.typical()) * (2 * rows * columns + kPackCost * (rows + columns)) +
      kStoreCost * rows * columns;
  const auto waves = static_cast<double>(CeilDiv(Blocks(view, choice).typical(), target.units()));
  return kStartMicroseconds +
         1e6 * waves * flops * target.units() / target.matrix_flops_per_second();
}

void AppendInput(KernelBuilder& kernel, const PlanBuilder& plan,
                 const std::optional<Tensor>& present, bool is_b) {
  const Tensor tensor = present.value_or(Tensor{});
  const bool k_major = tensor.transposed == is_b;
  kernel.Pointer(plan.Operand(tensor.name));
  kernel.Int64(k_major ? tensor.row_stride : 1).Int64(k_major ? 1 : tensor.row_stride);
  kernel.Int64(tensor.batch_stride)
      .Int32(tensor.dtype)
      .Int32(k_major ? tensor.columns : tensor.rows);
}

class CpuGemm final : public Family {
 public:
  std::string_view name() const override { return "cpu"; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CPU; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int limit) const override {
    if (!problem.has_gemm()) return {};
    const GemmView view(problem);
    std::vector<Candidate> candidates;
    for (const Choice choice : {Choice{24, 64}, {96, 128}, {192, 256}, {384, 256}}) {
      candidates.push_back({.config = ToConfig(name(), kParameters, choice),
                            .predicted_us = Predict(view, target, choice)});
    }
    std::ranges::stable_sort(candidates, {}, &Candidate::predicted_us);
    candidates.resize(std::min<size_t>(candidates.size(), limit));
    return candidates;
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    ASSIGN_OR_RETURN(const Choice choice, FromConfig(kParameters, config));
    if (!problem.has_gemm() || choice.block_m % kRows != 0 || choice.block_n % kColumns != 0) {
      return absl::InvalidArgumentError("a CPU config takes a GEMM and whole register tiles");
    }
    const v1::Gemm& gemm = problem.gemm();
    const GemmView view(problem);
    PlanBuilder plan(problem, target);
    KernelBuilder kernel = plan.AddKernel({.source = "", .prebuilt = CpuGemmKernel()[0].second},
                                          "Gemm", Min(Blocks(view, choice), 1 << 20), 1);
    const GemmOutput output(problem, plan, /*swap=*/false);
    output.AppendOutput(kernel);
    AppendInput(kernel, plan, view.a, /*is_b=*/false);
    AppendInput(kernel, plan, view.b, /*is_b=*/true);
    AppendInput(kernel, plan, view.a2, /*is_b=*/false);
    AppendInput(kernel, plan, view.b2, /*is_b=*/true);
    kernel.Pointer(plan.Operand("group_ends"));
    output.AppendEpilogue(kernel);
    kernel.Int32(gemm.groups()).Int32(gemm.a_scaling() == v1::Gemm::PER_BLOCK).Int32(view.batch);
    kernel.Int32(choice.block_m).Int32(choice.block_n);
    return std::move(plan).Finish((view.batch * RoundUp(view.m, kRows) * RoundUp(view.n, kColumns) *
                                   (view.k + gemm.second_k()) * 2)
                                      .typical());
  }
};

}  // namespace

const Family& CpuGemmFamily() {
  static const absl::NoDestructor<CpuGemm> family;
  return *family;
}

}  // namespace tilesmith
