// The launches of the Hopper backward family.
#pragma once

#include "kernels/attention/backward/choice.h"

namespace tilesmith::attention::backward {

// `shapes` are those of the choice, or none for a task without pairs.
Recipe PlanFor(const Task& task, const Choice& choice, const std::vector<Shape>& shapes);

}  // namespace tilesmith::attention::backward
