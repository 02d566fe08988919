// Problems that together reach every feature of the kernels, at ragged sizes.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "proto/problem.pb.h"

namespace tilesmith {

struct KernelCase {
  friend std::ostream& operator<<(std::ostream& out, const KernelCase& c) { return out << c.name; }

  std::string name;
  // Canonical.
  v1::Problem problem;
  // It needs a GPU's speed or memory.
  bool large = false;
};

std::vector<KernelCase> KernelCases();

}  // namespace tilesmith
