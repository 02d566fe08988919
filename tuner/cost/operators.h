// The built-in operators that have no body.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "tuner/cost/work.h"

namespace tilesmith::cost {

// The names under which an operator is looked up, in order: as it is written, without its overload,
// and bare. Those of "aten._softmax.default" are itself, "aten._softmax" and "softmax".
std::array<std::string_view, 3> Spellings(std::string_view op);

// Checks a node's arguments, and gives its launches as it is written.
using Lowering = absl::StatusOr<Launches> (*)(const Site& site);

// Takes a bare name. Null for an unknown one.
Lowering FindOperator(std::string_view name);

}  // namespace tilesmith::cost
