#include "client/answer_cache.h"

#include "proto/status.h"

namespace tilesmith {

absl::StatusOr<std::shared_ptr<const v1::Answer>> AnswerCache::Lookup(const v1::Problem& problem) {
  std::string key = problem.SerializeAsString();
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto found = answers_.find(key); found != answers_.end()) return found->second;
  }
  v1::LookupRequest request;
  *request.mutable_scope() = scope_;
  *request.add_queries()->mutable_problem() = problem;
  ASSIGN_OR_RETURN(v1::LookupResponse response, client_.Lookup(request));
  if (response.replies_size() != 1) return absl::InternalError("the server sent no answer");
  v1::LookupResponse::Reply& reply = *response.mutable_replies(0);
  if (!reply.has_answer()) return ToStatus(reply.error());
  auto answer = std::make_shared<const v1::Answer>(std::move(*reply.mutable_answer()));
  if (answer->source() != v1::Answer::MEASURED || answer->partial()) return answer;

  const absl::MutexLock lock(mutex_);
  if (answers_.size() >= capacity_) answers_.clear();
  return answers_.try_emplace(std::move(key), std::move(answer)).first->second;
}

}  // namespace tilesmith
