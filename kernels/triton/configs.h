// Triton's family: the configs of Inductor's templates. They have no plans, so no worker measures
// them; the compiler that asks does.
#pragma once

#include "absl/status/statusor.h"
#include "proto/target.pb.h"
#include "proto/triton.pb.h"

namespace tilesmith::triton {

// Pure. `target` stands for the request's, and needs only an architecture unless the configs are
// ranked. INVALID_ARGUMENT names the field.
absl::StatusOr<v1::TritonResponse> Configs(const v1::TritonRequest& request,
                                           const v1::Target& target);

}  // namespace tilesmith::triton
