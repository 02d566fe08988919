// The search for one job's best configs.
#pragma once

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/family/family.h"
#include "proto/job.pb.h"
#include "tuner/measure/measurer.h"
#include "tuner/search/compile_queue.h"
#include "tuner/search/tuner.h"

namespace tilesmith {

struct SearchTools {
  const v1::Device& device;
  absl::Span<const Family* const> families;
  CompileQueue& compile_queue;
  Measurer& measurer;
};

// Ranks the families' configs, compiles the best few in parallel, screens them as they get ready,
// refines, and lets the best meet the vendor's default in a final. Fails as Tuner::Tune does.
absl::StatusOr<v1::Report> RunSearch(const SearchTools& tools, const v1::Job& job,
                                     const Tuner::OnProgress& on_progress);

}  // namespace tilesmith
