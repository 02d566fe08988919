// The expected time of a config of the Hopper backward family.
#pragma once

#include <vector>

#include "kernels/attention/backward/choice.h"

namespace tilesmith::attention::backward {

// For the choices that have these shapes.
class Model {
 public:
  Model(const Task& task, std::vector<Shape> shapes);

  // Whether the last blocks of a line of keys are much shorter than the first.
  bool HasShortBlocks() const;

  double Microseconds(const Choice& choice) const;

 private:
  const Task& task_;
  std::vector<Shape> shapes_;
  std::vector<Steps> steps_;
};

}  // namespace tilesmith::attention::backward
