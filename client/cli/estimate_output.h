// Estimates for people.
#pragma once

#include <string>

#include "client/cli/output.h"
#include "proto/estimate.pb.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// A row for each problem, or for each interval of a range.
class EstimateTable {
 public:
  EstimateTable();
  // `problem` is canonical, and `name` may be empty.
  void Add(const std::string& name, const v1::Problem& problem, const v1::Estimate& estimate);
  std::string Render() const { return table_.Render(); }

 private:
  Table table_;
};

// PyTorch's table of FLOPs by module and operator, with the time beside them.
std::string ModuleTable(const v1::Estimate::Breakdown& breakdown);

// The operators that the figures leave out, in one line with no end. Empty if there are none.
std::string UncountedNote(const v1::Estimate::Breakdown& breakdown);

// The graph's totals, and all that qualifies them.
std::string GraphSummary(const v1::Estimate& estimate);

}  // namespace tilesmith
