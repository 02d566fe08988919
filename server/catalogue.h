// The calls that read what is stored: listings and plans.
#pragma once

#include "absl/status/statusor.h"
#include "proto/tuning_service.pb.h"
#include "server/fleet.h"
#include "storage/reader.h"

namespace tilesmith {

// These two block on the database. They fail as tuning_service.proto says, or as Reader does.
absl::StatusOr<v1::ListResultsResponse> ListResults(const v1::ListResultsRequest& request,
                                                    Reader& reader, const Fleet& fleet);
absl::StatusOr<v1::GetPlanResponse> GetPlan(const v1::GetPlanRequest& request, Reader& reader);

absl::StatusOr<v1::ListTargetsResponse> ListTargets(const v1::ListTargetsRequest& request,
                                                    const Fleet& fleet);

}  // namespace tilesmith
