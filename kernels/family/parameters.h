// Converts between a family's own struct of integers and the Config that is stored and sent.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "proto/measurement.pb.h"

namespace tilesmith {

template <typename Choice>
struct Parameter {
  std::string_view name;
  int Choice::* member;
  int most;
};

// Parameters that have the struct's default are left out.
template <typename Choice, size_t kCount>
v1::Config ToConfig(std::string_view family, const Parameter<Choice> (&parameters)[kCount],
                    const Choice& choice) {
  v1::Config config;
  config.set_family(family);
  for (const Parameter<Choice>& parameter : parameters) {
    if (choice.*parameter.member != Choice{}.*parameter.member) {
      (*config.mutable_parameters())[parameter.name] = choice.*parameter.member;
    }
  }
  return config;
}

// INVALID_ARGUMENT for an unknown name, or a value below the default or above the most.
template <typename Choice, size_t kCount>
absl::StatusOr<Choice> FromConfig(const Parameter<Choice> (&parameters)[kCount],
                                  const v1::Config& config) {
  Choice choice;
  for (const auto& [name, value] : config.parameters()) {
    const auto* found = std::ranges::find(parameters, name, &Parameter<Choice>::name);
    if (found == std::end(parameters) || value < choice.*found->member || value > found->most) {
      return absl::InvalidArgumentError(
          absl::StrCat("the family ", config.family(), " does not take ", name, "=", value));
    }
    choice.*found->member = value;
  }
  return choice;
}

}  // namespace tilesmith
