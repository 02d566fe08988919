// Propagation of absl::Status, the error type on both sides of the API.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status returned_status = (expression); !returned_status.ok()) { \
      return returned_status;                                                 \
    }                                                                         \
  } while (false)

// Declares or assigns `target` from a StatusOr, or returns its error.
#define ASSIGN_OR_RETURN(target, expression) \
  TILESMITH_ASSIGN_OR_RETURN(TILESMITH_JOIN(status_or_, __COUNTER__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TILESMITH_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                  \
  if (!result.ok()) return std::move(result).status();         \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TILESMITH_JOIN(left, right) TILESMITH_JOIN_EXPANDED(left, right)
#define TILESMITH_JOIN_EXPANDED(left, right) left##right
