#include "kernels/problem/gemm_view.h"

#include <string_view>

#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using Role = Tensor::Role;

Expr SizeOf(const v1::Problem& problem, std::string_view name, int64_t fixed) {
  if (problem.range().size() != name) return fixed;
  return Expr::LaunchSize(TimedSize(problem), LargestSize(problem.range()));
}

Tensor Lay(std::string_view name, const v1::Matrix& matrix, v1::DataType default_type,
           const Expr& batch, const Expr& rows, const Expr& columns) {
  const bool transposed = matrix.transposed();
  Tensor tensor = Tensor::Packed(name, Role::kInput, matrix.dtype() ? matrix.dtype() : default_type,
                                 batch, transposed ? columns : rows, transposed ? rows : columns);
  tensor.transposed = transposed;
  if (matrix.leading_stride() != 0) tensor.row_stride = matrix.leading_stride();
  tensor.batch_stride =
      matrix.has_batch_stride() ? matrix.batch_stride() : tensor.rows * tensor.row_stride;
  if (matrix.alignment_bytes() != 0) tensor.alignment_bytes = matrix.alignment_bytes();
  return tensor;
}

// Biases, scales and group ends are aligned to 16 bytes, because cuBLASLt reads them as vectors.
Tensor Small(std::string_view name, Role role, v1::DataType dtype, const Expr& rows,
             const Expr& columns) {
  return Tensor::Packed(name, role, dtype, 1, rows, columns);
}

std::optional<Tensor> Scales(std::string_view name, v1::Gemm::Scaling scaling, const Expr& rows,
                             const Expr& block_rows, const Expr& k) {
  switch (scaling) {
    case v1::Gemm::PER_TENSOR:
      return Small(name, Role::kScale, v1::FP32, 1, 1);
    case v1::Gemm::PER_ROW:
      return Small(name, Role::kScale, v1::FP32, 1, rows);
    case v1::Gemm::PER_BLOCK:
      return Small(name, Role::kScale, v1::FP32, block_rows, CeilDiv(k, kScaleBlock));
    default:
      return std::nullopt;
  }
}

v1::Matrix PackedLike(const Tensor& tensor) {
  v1::Matrix matrix;
  matrix.set_transposed(tensor.transposed);
  return matrix;
}

}  // namespace

v1::DataType DefaultOutputType(v1::DataType input) {
  if (input == v1::INT8) return v1::INT32;
  return IsFp8(input) ? v1::BF16 : input;
}

GemmView::GemmView(const v1::Problem& problem) {
  const v1::Gemm& gemm = problem.gemm();
  m = SizeOf(problem, "m", gemm.m());
  n = SizeOf(problem, "n", gemm.n());
  k = SizeOf(problem, "k", gemm.k());
  batch = SizeOf(problem, "batch", gemm.has_batch() ? gemm.batch() : 1);
  a = Lay("a", gemm.a(), gemm.dtype(), batch, m, k);
  b = Lay("b", gemm.b(), gemm.dtype(), gemm.groups() > 0 ? gemm.groups() : batch, k, n);
  c = Lay("c", gemm.c(), DefaultOutputType(gemm.dtype()), batch, m, n);
  if (gemm.addend() == v1::Gemm::BIAS) addend = Small("addend", Role::kInput, c.dtype, 1, n);
  if (gemm.addend() == v1::Gemm::MATRIX) {
    addend = c;
    addend->name = "addend";
  }
  c.role = Role::kOutput;
  a_scale = Scales("a_scale", gemm.a_scaling(), m, m, k);
  b_scale = Scales("b_scale", gemm.b_scaling(), n, CeilDiv(n, kScaleBlock), k);
  if (gemm.second_k() > 0) {
    a2 = Lay("a2", PackedLike(a), a.dtype, batch, m, gemm.second_k());
    b2 = Lay("b2", PackedLike(b), b.dtype, batch, gemm.second_k(), n);
  }
  if (gemm.groups() > 0) {
    group_ends = Small("group_ends", Role::kGroupEnds, v1::INT32, 1, gemm.groups());
  }
}

std::vector<Tensor> GemmView::Operands() const {
  std::vector<Tensor> operands = {a, b, c};
  for (const auto* operand : {&addend, &a_scale, &b_scale, &a2, &b2, &group_ends}) {
    if (operand->has_value()) operands.push_back(operand->value());
  }
  return operands;
}

}  // namespace tilesmith
