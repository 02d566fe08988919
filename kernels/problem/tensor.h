// An operand as it lies in memory.
#pragma once

#include <string_view>

#include "kernels/problem/data_type.h"
#include "kernels/problem/expression.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// A batch of matrices, or of several heads' matrices, whose stored rows are contiguous. Strides
// count elements.
struct Tensor {
  // What it holds, and so what the harness fills it with.
  enum class Role { kInput, kScale, kGroupEnds, kIndices, kOutput };

  static Tensor Packed(std::string_view name, Role role, v1::DataType dtype, const Expr& batch,
                       const Expr& rows, const Expr& columns) {
    return {name, role, dtype, batch, rows, columns, columns, rows * columns};
  }

  // From its address to the end of its last element.
  Expr SpanBytes() const {
    if (batch.Is(0) || rows.Is(0) || columns.Is(0)) return 0;
    const Expr last_matrix = (batch + -1) * batch_stride + (heads + -1) * head_stride;
    return (last_matrix + (rows + -1) * row_stride + columns) * ElementBytes(dtype);
  }

  // How many different things lie along an axis.
  static Expr Distinct(const Expr& count, const Expr& stride) {
    return stride.Is(0) ? Min(count, 1) : count;
  }

  // Without padding, and counting what is shared once.
  Expr Elements() const {
    return Distinct(batch, batch_stride) * Distinct(heads, head_stride) *
           Distinct(rows, row_stride) * columns;
  }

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
  // An axis between the batch and the rows.
  Expr heads = 1;
  Expr head_stride = 0;
};

}  // namespace tilesmith
