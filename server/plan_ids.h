// The ids by which answers name their plans.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proto/plan.pb.h"
#include "storage/records.h"

namespace tilesmith {

// A stored plan's id is its digest, in hexadecimal.
std::string StoredPlanId(const Digest& digest);
std::optional<Digest> ParseStoredPlanId(std::string_view id);

// A plan with no steps is spelled out in its id, so that an empty problem stores nothing.
std::string EmptyPlanId(const v1::Plan& plan);
std::optional<v1::Plan> ParseEmptyPlanId(std::string_view id);

}  // namespace tilesmith
