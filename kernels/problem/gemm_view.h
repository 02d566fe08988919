// A GEMM with its defaults spelled out.
#pragma once

#include <optional>
#include <vector>

#include "kernels/problem/expression.h"
#include "kernels/problem/tensor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// The side of a PER_BLOCK scale's block.
inline constexpr int kScaleBlock = 128;

// The sizes and operands of a GEMM whose sizes have been checked. A ranged size is symbolic.
struct GemmView {
  explicit GemmView(const v1::Problem& problem);

  // In launch order.
  std::vector<Tensor> Operands() const;

  Expr m;
  Expr n;
  Expr k;
  Expr batch;
  Tensor a;
  // In a grouped product its batch is the groups.
  Tensor b;
  Tensor c;
  std::optional<Tensor> addend;
  std::optional<Tensor> a_scale;
  std::optional<Tensor> b_scale;
  std::optional<Tensor> a2;
  std::optional<Tensor> b2;
  std::optional<Tensor> group_ends;
};

// C's type where the problem does not give one.
v1::DataType DefaultOutputType(v1::DataType input);

}  // namespace tilesmith
