// A small learned network that corrects an analytic estimate. bench/fit_correction.py fits one.
#pragma once

#include <string_view>
#include <vector>

#include "absl/types/span.h"

namespace tilesmith {

// Thread-safe.
class Correction {
 public:
  // `text` is numbers: for each layer its inputs and outputs, its biases, then its weights by
  // input. The last layer has one output. With no layers the factor is 1.
  explicit Correction(std::string_view text);

  // What to multiply the estimate by. It stays within a factor of 2, whatever the features are.
  double Factor(absl::Span<const float> features) const;

 private:
  struct Layer {
    std::vector<float> biases;
    std::vector<float> weights;
  };
  std::vector<Layer> layers_;
};

}  // namespace tilesmith
