// A server's status, for Prometheus.
#pragma once

#include <string>
#include <string_view>

#include "proto/admin_service.pb.h"

namespace tilesmith {

inline constexpr std::string_view kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

// docs/operations.md lists the metrics.
std::string MetricsText(const v1::GetStatusResponse& status);

}  // namespace tilesmith
