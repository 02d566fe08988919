// What a worker's report adds to the database.
#pragma once

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "storage/dictionary.h"
#include "storage/records.h"
#include "storage/store.h"

namespace tilesmith {

// Of a canonical problem.
ProblemPlace PlaceOf(const v1::Problem& problem);

// INVALID_ARGUMENT if a figure is no time, or if a winner lacks its family or an intact binary.
absl::Status CheckReport(const v1::Report& report);

// The commit that adds a checked report to `known`: what is stored for the job's problem on the
// worker's target and stack, or just those two. Each family keeps its faster winner. If `known`
// answers the job already, the report only adds measurements. The commit points into `job` and
// `report`.
Commit MergeReport(const v1::Job& job, const v1::Report& report, Result known,
                   Dictionary& dictionary);

// Why a report has no winner, with the first of its failures.
absl::Status NoWinnerError(const v1::Report& report);

}  // namespace tilesmith
