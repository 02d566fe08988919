#include "kernels/family/correction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <sstream>
#include <string>

#include "absl/log/check.h"

namespace tilesmith {
namespace {

constexpr size_t kMostWidth = 64;

}  // namespace

Correction::Correction(std::string_view text) {
  std::istringstream numbers{std::string(text)};
  for (size_t inputs = 0, outputs = 0; numbers >> inputs >> outputs;) {
    CHECK_LE(std::max(inputs, outputs), kMostWidth);
    Layer& layer =
        layers_.emplace_back(std::vector<float>(outputs), std::vector<float>(inputs * outputs));
    for (float& bias : layer.biases) numbers >> bias;
    for (float& weight : layer.weights) numbers >> weight;
    CHECK(numbers);
  }
}

double Correction::Factor(absl::Span<const float> features) const {
  if (layers_.empty()) return 1;
  CHECK_EQ(features.size() * layers_[0].biases.size(), layers_[0].weights.size())
      << "the features have changed; fit the correction again";
  std::array<float, kMostWidth> values{};
  std::ranges::copy(features, values.begin());
  for (const Layer& layer : layers_) {
    const size_t outputs = layer.biases.size();
    std::array<float, kMostWidth> sums{};
    std::ranges::copy(layer.biases, sums.begin());
    for (size_t input = 0; input < layer.weights.size() / outputs; ++input) {
      const float value = &layer == layers_.data() ? values[input] : std::max(values[input], 0.0F);
      if (value == 0) continue;
      for (size_t i = 0; i < outputs; ++i) sums[i] += value * layer.weights[input * outputs + i];
    }
    values = sums;
  }
  return std::exp(std::clamp<double>(values[0], -std::numbers::ln2, std::numbers::ln2));
}

}  // namespace tilesmith
