// The calls of AdminService, apart from their transport. They block, so they are not for the
// dispatcher's thread or gRPC's. They fail as admin_service.proto says, or as the store does.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/admin_service.pb.h"
#include "server/core.h"

namespace tilesmith {

absl::StatusOr<v1::GetStatusResponse> GetStatus(const v1::GetStatusRequest& request, Core& core);

// `caller` goes to the journal.
absl::StatusOr<v1::CancelJobsResponse> CancelJobs(const v1::CancelJobsRequest& request, Core& core,
                                                  const std::string& caller);
absl::StatusOr<v1::PruneSamplesResponse> PruneSamples(const v1::PruneSamplesRequest& request,
                                                      Core& core, const std::string& caller);

}  // namespace tilesmith
