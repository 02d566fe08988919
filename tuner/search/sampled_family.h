// A family cut down to a sample of its configs, for tests and for fitting its model.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

class SampledFamily final : public Family {
 public:
  // Offers the model's `best` configs, one per binary, and `random` others that are the same on
  // every run and lean towards the better ones. `whole` must outlive it.
  SampledFamily(const Family& whole, int best, int random)
      : whole_(whole), best_(best), random_(random) {}

  std::string_view name() const override { return whole_.name(); }
  std::string_view library() const override { return whole_.library(); }
  bool is_vendor() const override { return whole_.is_vendor(); }
  bool RunsOn(const v1::Target& target) const override { return whole_.RunsOn(target); }
  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int limit) const override;
  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    return whole_.Build(problem, target, config);
  }

 private:
  const Family& whole_;
  int best_;
  int random_;
};

}  // namespace tilesmith
