// The configs of the Hopper backward family, and what follows from one for a problem.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/attention/arguments.h"
#include "kernels/attention/backward/shape.h"

namespace tilesmith::attention::backward {

// docs/kernels.md says what the members mean.
struct Choice {
  int pass = kFused;
  int columns = 0;
  int ping_pong = 0;
  int query_columns = 0;
  int splits = 1;
  int band = 1;
  int rounds = 1;
  int unordered = 0;
};

// A backward problem on a target.
struct Task {
  Task(const v1::Problem& problem, const v1::Target& target);

  // Whether any query meets any key. Otherwise the gradients are zeros.
  bool HasPairs() const;
  // Tiles in a line of the queries or of the keys, and such lines, as in workspace.cuh.
  int64_t TilesPerLine(bool of_keys, int side) const;
  int64_t Lines(bool of_keys) const;

  const v1::Problem& problem;
  const v1::Target& target;
  AttentionView view;
  Traits traits;
  Extent extent;
};

// The shapes of a choice's passes, in order. None if it is not legal.
std::vector<Shape> ShapesOf(const Task& task, const Choice& choice);

// The legal choices that differ in their shapes and are worth a try.
std::vector<Choice> KernelChoices(const Task& task);

// The lines that a pass works on together.
int64_t BandOf(const Task& task, const Choice& choice, const Shape& shape);

// The steps of a pass. Where lengths or masks are given at launch, they are the typical ones.
struct Steps {
  // Looks at no more than `samples` blocks of a sequence, and is exact if there are no more.
  Steps(const Task& task, const Shape& shape, int splits, int samples);

  // In all, not counting splits.
  int64_t blocks = 0;
  int64_t total = 0;
  // The splits of blocks that have any step.
  int64_t busy_blocks = 0;
  // Of one block.
  int64_t longest = 0;
};

}  // namespace tilesmith::attention::backward
