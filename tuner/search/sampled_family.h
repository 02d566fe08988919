// A family cut down to a sample of its configs, for tests and for fitting its model.
#pragma once

#include "kernels/family/family.h"

namespace tilesmith {

// It is the same on every run.
struct Sample {
  // Binaries: those of the model's best configs, and others drawn with a lean towards the better.
  int best = 0;
  int random = 0;
  // Configs for each binary: the model's best, and others drawn evenly.
  int variants = 1;
};

class SampledFamily final : public Family {
 public:
  // `whole` must outlive it.
  SampledFamily(const Family& whole, Sample sample) : whole_(whole), sample_(sample) {}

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
  Sample sample_;
};

}  // namespace tilesmith
