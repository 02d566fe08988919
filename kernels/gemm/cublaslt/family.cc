#include "kernels/gemm/cublaslt/family.h"

#include <cublasLt.h>

#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/gemm_view.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using v1::Gemm;

// What NVIDIA recommends for Hopper.
constexpr int64_t kWorkspaceBytes = 32 << 20;

// An algorithm is picked at one size. It holds over a range only if the range is bounded and leaves
// every alignment as it is.
bool HoldsOverRange(const v1::Problem& problem, const GemmView& view) {
  return problem.range().has_max() && view.a.columns.is_constant() &&
         view.b.columns.is_constant() && view.c.columns.is_constant();
}

bool Supports(const v1::Problem& problem) {
  if (!problem.has_gemm() || problem.numerics().batch_invariant()) return false;
  const Gemm& gemm = problem.gemm();
  const GemmView view(problem);
  if (view.k.Is(0) || view.group_ends || (problem.has_range() && !HoldsOverRange(problem, view))) {
    return false;
  }
  if (gemm.dtype() == v1::INT8) return view.c.dtype == v1::INT32;
  if (view.b.dtype == v1::INT8) return false;
  // Its bias runs along the output's contiguous axis and is not multiplied by beta.
  if (gemm.addend() == Gemm::BIAS && (view.c.transposed || gemm.alpha_beta())) return false;
  if (gemm.a_scaling() != gemm.b_scaling() || gemm.a_scaling() == Gemm::PER_BLOCK) return false;
  if (gemm.activation() == Gemm::GELU || gemm.activation() == Gemm::SILU) return false;
  // A second call adds to the first one's output, which must not have been rounded.
  return !view.a2 || (view.c.dtype == v1::FP32 && !gemm.alpha_beta() && !view.addend &&
                      gemm.activation() == Gemm::NO_ACTIVATION);
}

// Row-major storage, read as column-major, is the transpose.
void Describe(const PlanBuilder& plan, const Tensor& tensor, bool transpose,
              v1::CublasLtCall::Operand& operand) {
  *operand.mutable_address() = plan.Operand(tensor.name);
  operand.set_dtype(tensor.dtype);
  *operand.mutable_rows() = tensor.columns.ToProto();
  *operand.mutable_columns() = tensor.rows.ToProto();
  *operand.mutable_leading_stride() = tensor.row_stride.ToProto();
  *operand.mutable_batch_stride() = tensor.batch_stride.ToProto();
  operand.set_transpose(transpose);
  int alignment = tensor.alignment_bytes;
  while (!tensor.RowsAlignTo(alignment)) alignment /= 2;
  operand.set_alignment_bytes(alignment);
}

cublasComputeType_t ComputeType(const v1::Problem& problem) {
  if (problem.gemm().dtype() == v1::INT8) return CUBLAS_COMPUTE_32I;
  return problem.numerics().allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

v1::CublasLtCall CallFor(const v1::Problem& problem, const PlanBuilder& plan, const Tensor& a,
                         const Tensor& b) {
  const Gemm& gemm = problem.gemm();
  const GemmView view(problem);
  v1::CublasLtCall call;
  // For a row-major C it computes the transpose, B'A'.
  const bool in_order = view.c.transposed;
  v1::CublasLtCall::Operand& a_operand = in_order ? *call.mutable_a() : *call.mutable_b();
  v1::CublasLtCall::Operand& b_operand = in_order ? *call.mutable_b() : *call.mutable_a();
  Describe(plan, a, a.transposed != in_order, a_operand);
  Describe(plan, b, b.transposed != in_order, b_operand);
  Describe(plan, view.c, false, *call.mutable_d());
  *a_operand.mutable_scale() = plan.Operand("a_scale");
  *b_operand.mutable_scale() = plan.Operand("b_scale");
  if (gemm.a_scaling() == Gemm::PER_ROW) {
    a_operand.set_scale_mode(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    b_operand.set_scale_mode(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  }
  int epilogue = 0;
  if (gemm.addend() == Gemm::MATRIX) *call.mutable_c() = plan.Operand("addend");
  if (gemm.addend() == Gemm::BIAS) {
    *call.mutable_bias() = plan.Operand("addend");
    epilogue |= CUBLASLT_EPILOGUE_BIAS;
  }
  if (gemm.activation() == Gemm::RELU) epilogue |= CUBLASLT_EPILOGUE_RELU;
  if (gemm.activation() == Gemm::GELU_TANH) epilogue |= CUBLASLT_EPILOGUE_GELU;
  call.set_epilogue(epilogue);
  *call.mutable_batch() = view.batch.ToProto();
  call.set_compute_type(ComputeType(problem));
  call.set_fast_accumulation(problem.numerics().allow_fast_accumulation());
  call.set_alpha_beta(gemm.alpha_beta());
  return call;
}

class CublasLt final : public Family {
 public:
  std::string_view name() const override { return "cublaslt"; }
  std::string_view library() const override { return "cublaslt"; }
  bool is_vendor() const override { return true; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CUDA; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int /*limit*/) const override {
    if (!Supports(problem)) return {};
    constexpr double kLaunchMicroseconds = 3.5;
    const GemmView view(problem);
    double slowdown = 1.25;
    if (!view.a.RowsAlignTo(16) || !view.b.RowsAlignTo(16) || !view.c.RowsAlignTo(16)) slowdown = 8;
    if (view.a.dtype == v1::FP32 && !problem.numerics().allow_tf32()) slowdown = 10;
    return SoleCandidate(kLaunchMicroseconds + slowdown * FloorMicroseconds(problem, target));
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    if (!Supports(problem)) return absl::InvalidArgumentError("cuBLASLt has no such product");
    const GemmView view(problem);
    PlanBuilder plan(problem, target);
    const v1::Address workspace = plan.Scratch(kWorkspaceBytes);
    const auto add = [&](v1::CublasLtCall call) {
      *call.mutable_algorithm() = config.parameters();
      *call.mutable_workspace() = workspace;
      call.set_workspace_bytes(kWorkspaceBytes);
      *plan.AddLibraryCall().mutable_cublaslt() = std::move(call);
    };
    add(CallFor(problem, plan, view.a, view.b));
    if (view.a2 && view.b2) {
      v1::CublasLtCall second = CallFor(problem, plan, *view.a2, *view.b2);
      *second.mutable_c() = plan.Operand("c");
      add(std::move(second));
    }
    return std::move(plan).Finish(DenseFlops(problem));
  }
};

}  // namespace

const Family& CublasLtFamily() {
  static const absl::NoDestructor<CublasLt> family;
  return *family;
}

}  // namespace tilesmith
