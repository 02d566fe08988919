#include "server/estimator.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "server/inquiry.h"
#include "server/limits.h"
#include "tuner/cost/graph.h"
#include "tuner/cost/pricer.h"

namespace tilesmith {
namespace {

using Subject = v1::EstimateRequest::Subject;

absl::StatusOr<Terms> CheckEstimateRequest(const v1::EstimateRequest& request, const Fleet& fleet) {
  RETURN_IF_ERROR(RefuseUnknownFields("request", request));
  if (request.subjects_size() > kMaxQueries) {
    return absl::ResourceExhaustedError(absl::StrCat("subjects: ", request.subjects_size(),
                                                     " are too many; send at most ", kMaxQueries));
  }
  for (const Subject& subject : request.subjects()) {
    RETURN_IF_ERROR(RefuseUnknownFields("subjects", subject));
    RETURN_IF_ERROR(CheckName("subjects.name", subject.name()));
  }
  v1::LookupRequest lookup;
  *lookup.mutable_scope() = request.scope();
  if (!request.has_described_target()) return CheckRequest(lookup, fleet);

  if (!request.scope().target().empty()) {
    return absl::InvalidArgumentError("scope.target: described_target replaces it; leave it out");
  }
  RETURN_IF_ERROR(RefuseUnknownFields("described_target", request.described_target()));
  RETURN_IF_ERROR(CheckDescribedTarget(request.described_target()));
  Fleet own;
  own.Describe(request.described_target());
  lookup.mutable_scope()->set_target(request.described_target().name());
  return CheckRequest(lookup, own);
}

absl::StatusOr<v1::Estimate> EstimateSubject(const Subject& subject, uint32_t module_depth,
                                             Pricer& pricer) {
  if (subject.has_graph()) return EstimateGraph(subject.graph(), module_depth, pricer);
  if (subject.has_problem()) return pricer.EstimateProblem(subject.problem());
  return absl::InvalidArgumentError("subjects: it is empty; set problem or graph");
}

}  // namespace

absl::StatusOr<v1::EstimateResponse> Estimator::Estimate(
    const v1::EstimateRequest& request, const std::function<bool()>& is_cancelled) {
  ASSIGN_OR_RETURN(const Terms terms, CheckEstimateRequest(request, fleet_));
  PricingTerms pricing{.target = terms.target->target,
                       .described = request.has_described_target(),
                       .families = terms.demand.families,
                       .find_stored = nullptr,
                       .is_cancelled = is_cancelled};
  if (!pricing.described) {
    pricing.find_stored = [&](const ProblemKey& key) {
      return index_.Find(key, terms.demand, terms.target->live_stacks);
    };
  }
  Pricer pricer(std::move(pricing), predictions_);

  v1::EstimateResponse response;
  for (const Subject& subject : request.subjects()) {
    absl::StatusOr<v1::Estimate> outcome = EstimateSubject(subject, request.module_depth(), pricer);
    if (is_cancelled && is_cancelled()) return absl::CancelledError("the caller left");
    v1::EstimateResponse::Reply& reply = *response.add_replies();
    if (outcome.ok()) {
      outcome->set_name(subject.name());
      outcome->set_target(terms.demand.target);
      *reply.mutable_estimate() = *std::move(outcome);
    } else {
      reply.mutable_error()->set_code(outcome.status().raw_code());
      reply.mutable_error()->set_message(outcome.status().message());
    }
  }
  return response;
}

}  // namespace tilesmith
