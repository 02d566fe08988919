// What the families that call cuDNN share.
#pragma once

#include <cstdint>

#include "kernels/family/plan_builder.h"

namespace tilesmith {

// Gives a call the config's settings, and the workspace that they ask for.
template <typename Call>
void SetCudnnSettings(const v1::Config& config, PlanBuilder& plan, Call& call) {
  *call.mutable_settings() = config.parameters();
  const auto kib = config.parameters().find("workspace_kib");
  if (kib != config.parameters().end() && kib->second > 0) {
    *call.mutable_workspace() = plan.Scratch(int64_t{kib->second} * 1024);
  }
}

}  // namespace tilesmith
