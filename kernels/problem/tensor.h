// An operand as it lies in memory.
#pragma once

#include <string_view>

#include "kernels/problem/data_type.h"
#include "kernels/problem/expression.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// A batch of matrices whose stored rows are contiguous. Strides count elements.
struct Tensor {
  // What it holds, and so what the harness fills it with.
  enum class Role { kInput, kScale, kGroupEnds, kOutput };

  static Tensor Packed(std::string_view name, Role role, v1::DataType dtype, const Expr& batch,
                       const Expr& rows, const Expr& columns) {
    return {name, role, dtype, batch, rows, columns, columns, rows * columns};
  }

  // From its address to the end of its last element.
  Expr SpanBytes() const {
    if (batch.Is(0) || rows.Is(0) || columns.Is(0)) return 0;
    return ((batch + -1) * batch_stride + (rows + -1) * row_stride + columns) * ElementBytes(dtype);
  }

  // Without padding, and counting a shared matrix once.
  Expr Elements() const { return (batch_stride.Is(0) ? Min(batch, 1) : batch) * rows * columns; }

  // Whether every stored row starts at a multiple of `bytes`, at every launch size.
  bool RowsAlignTo(int bytes) const {
    const int element = ElementBytes(dtype);
    return alignment_bytes >= bytes && (rows.Is(1) || (row_stride * element).IsMultipleOf(bytes)) &&
           (batch.Is(1) || (batch_stride * element).IsMultipleOf(bytes));
  }

  std::string_view name;
  Role role = Role::kInput;
  v1::DataType dtype = v1::DATA_TYPE_UNSPECIFIED;
  Expr batch;
  Expr rows;
  Expr columns;
  Expr row_stride;
  Expr batch_stride;
  int alignment_bytes = 16;
  // The stored rows are the columns of the operation's matrix.
  bool transposed = false;
};

}  // namespace tilesmith
