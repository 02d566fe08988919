// The lists from which Inductor draws its Triton configs, as of PyTorch 2.14.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "proto/problem.pb.h"

namespace tilesmith::triton {

enum class Vendor { kCuda, kRocm, kXpu, kCpu };

using Row = std::vector<int>;

struct List {
  std::vector<std::string_view> columns;
  std::vector<Row> rows;
};

// Names the three fields that end a row on ROCm. The rows stay as they are.
List WithAmdColumns(List list);

// "exhaustive" is the products' whole space, and a flex list's has the ending "_exhaustive". An
// unknown name gives no columns.
List BaseList(Vendor vendor, std::string_view name);

// The row of a flex list that is used without autotuning. `sm` is 90 for "sm_90".
Row FlexDefault(Vendor vendor, int sm, std::string_view name, v1::DataType dtype, int64_t head_dim);

}  // namespace tilesmith::triton
