#include "server/guard.h"

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/channel.h"
#include "proto/identity.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

constexpr absl::Duration kReadingPeriod = absl::Seconds(1);

absl::Status NoTokenError(std::string_view what) {
  return absl::UnauthenticatedError(
      absl::StrCat(what, " needs a token; name a file from `tilesmith credentials` in ",
                   "--credentials or ", kCredentialsVariable));
}

}  // namespace

std::optional<Identity> Tokens::Find(std::string_view token) {
  // Only hashes are compared, so the time that this takes tells nothing about a token.
  const std::string hash = ContentHash(token);
  const absl::Time now = now_();
  const absl::MutexLock lock(mutex_);
  // The second holds when the clock was set back.
  if (!folder_.empty() && (now >= next_reading_ || now + 2 * kReadingPeriod < next_reading_)) {
    next_reading_ = now + kReadingPeriod;
    absl::StatusOr<TokenTable> read = ReadTokens(folder_);
    LOG_IF_EVERY_N_SEC(ERROR, !read.ok(), 60) << "Refusing all tokens: " << read.status().message();
    table_ = std::move(read).value_or(TokenTable());
  }
  const auto found = table_.find(hash);
  return found != table_.end() ? std::optional(found->second) : std::nullopt;
}

absl::StatusOr<Identity> Guard::Identify(std::string_view authorization,
                                         std::string_view call) const {
  if (kind_ == Kind::kOwnerSocket) return Identity{std::string(kOwner), Role::kAdmin};
  if (authorization.empty()) {
    if (kind_ == Kind::kPlainLoopback) return Identity{std::string(kAnonymous), Role::kTune};
    return Refuse(NoTokenError("this server"), call, kAnonymous);
  }
  if (absl::StartsWithIgnoreCase(authorization, kTokenPrefix)) {
    std::optional<Identity> identity = tokens_.Find(authorization.substr(kTokenPrefix.size()));
    if (identity.has_value()) return *std::move(identity);
  }
  return Refuse(absl::UnauthenticatedError(
                    "the token is unknown or revoked; ask the server's owner for new credentials"),
                call, kAnonymous);
}

absl::StatusOr<Identity> Guard::Authorize(std::string_view authorization, std::string_view call,
                                          Role needed) const {
  ASSIGN_OR_RETURN(Identity identity, Identify(authorization, call));
  if (Includes(identity.role, needed)) return identity;
  if (authorization.empty()) {
    return Refuse(NoTokenError(absl::StrCat("except on the owner's Unix socket, ", call)), call,
                  identity.name);
  }
  return Refuse(absl::PermissionDeniedError(absl::StrCat(
                    call, " needs the role ", NameOf(needed), ", and ", identity.name, " has ",
                    NameOf(identity.role), "; ask the server's owner for other credentials")),
                call, identity.name);
}

absl::StatusOr<Identity> Guard::Admit(std::string_view authorization, std::string_view call,
                                      Role needed) const {
  absl::StatusOr<Identity> identity = Authorize(authorization, call, needed);
  if (identity.ok()) journal_.CountCall(call);
  return identity;
}

absl::Status Guard::Refuse(absl::Status error, std::string_view call,
                           std::string_view caller) const {
  journal_.RecordSparingly(
      Event::kCallRefused,
      {{"call", call}, {"caller", caller}, {"code", absl::StatusCodeToString(error.code())}});
  return error;
}

}  // namespace tilesmith
