// Decides who may make a call, for gRPC and HTTP alike.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/credentials.h"
#include "server/journal.h"
#include "server/roles.h"

namespace tilesmith {

// The tokens of a server's folder, as they were at most a second ago. While its file cannot be
// read, there are none. Thread-safe.
class Tokens {
 public:
  // With an empty path there are never any.
  explicit Tokens(std::filesystem::path folder, std::function<absl::Time()> now = absl::Now)
      : folder_(std::move(folder)), now_(std::move(now)) {}

  std::optional<Identity> Find(std::string_view token);

 private:
  const std::filesystem::path folder_;
  const std::function<absl::Time()> now_;
  absl::Mutex mutex_;
  TokenTable table_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_reading_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

// For one kind of address. Thread-safe.
class Guard {
 public:
  enum class Kind : uint8_t {
    // Whoever connects is the owner, and an admin.
    kOwnerSocket,
    // Any user of the machine may connect, and may tune without a token.
    kPlainLoopback,
    // Every call needs a token.
    kTls,
  };

  Guard(Kind kind, Tokens& tokens, Journal& journal)
      : kind_(kind), tokens_(tokens), journal_(journal) {}

  // `authorization` is that header's value, or empty. UNAUTHENTICATED: the token is missing or
  // unknown. PERMISSION_DENIED: its role is not enough. Refusals go to the journal.
  absl::StatusOr<Identity> Identify(std::string_view authorization, std::string_view call) const;
  absl::StatusOr<Identity> Authorize(std::string_view authorization, std::string_view call,
                                     Role needed) const;

  // Authorizes the call, and counts it.
  absl::StatusOr<Identity> Admit(std::string_view authorization, std::string_view call,
                                 Role needed) const;

 private:
  absl::Status Refuse(absl::Status error, std::string_view call, std::string_view caller) const;

  const Kind kind_;
  Tokens& tokens_;
  Journal& journal_;
};

}  // namespace tilesmith
