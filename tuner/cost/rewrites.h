// What a compiler turns some operators into, as a table of rules.
#pragma once

#include <string_view>

#include "tuner/cost/work.h"

namespace tilesmith::cost {

// Applies the first rule that matches to the node's launches, and returns its name, or else
// nothing. A rule changes launches and bytes, and never FLOPs.
std::string_view Rewrite(const Site& site, Launches& launches);

}  // namespace tilesmith::cost
