// The portable family's configs, and what each means for a problem.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/gemm/inputs.h"
#include "kernels/gemm/portable/shape.h"
#include "kernels/problem/gemm_view.h"
#include "proto/target.pb.h"

namespace tilesmith::portable {

// Those that Shape also has mean the same here.
struct Choice {
  int swap = 0;
  int tile_p = 0;
  int tile_q = 0;
  int warps_p = 1;
  int warps_q = 1;
  int step_bytes = 0;
  int stages = 0;
  // Parts of k that go through scratch to a second kernel.
  int split_k = 1;
};

// A GEMM and a target, with what all configs need to know of them worked out once.
struct Product {
  Product(const v1::Problem& problem, const v1::Target& target);

  const v1::Problem& problem;
  const v1::Target& target;
  // If only the second product has terms, it stands in the first one's place.
  GemmView view;
  // The k of what is left as the second product, or 0.
  int64_t second_k;
  // fp32 that may not be cut to TF32. Its inputs are read where they lie, and never repacked.
  bool exact;
  // Without addresses.
  std::vector<GemmInput> inputs;
  double repack_us;
};

// A legal config.
struct Tiling {
  Choice choice;
  Shape shape;
  // In a grouped product, the most that any division of the rows needs.
  Expr tiles_p;
  Expr tiles_q;
  // Of both products, at the timed size.
  int64_t steps;
};

// Nothing if the config is not legal.
std::optional<Tiling> TilingOf(const Product& product, const Choice& choice);

// The legal configs that are worth ranking.
std::vector<Tiling> AllTilings(const Product& product);

using ShapeMembers = std::array<int, sizeof(Shape) / sizeof(int)>;

}  // namespace tilesmith::portable
