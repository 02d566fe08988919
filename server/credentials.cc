#include "server/credentials.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/channel.h"
#include "proto/identity.h"
#include "proto/status.h"
#include "storage/database_file.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;

// The last three are named as in a Kubernetes secret for TLS.
constexpr char kTokensFile[] = "tokens";
constexpr char kCertificateFile[] = "tls.crt";
constexpr char kKeyFile[] = "tls.key";
constexpr char kAuthorityFile[] = "ca.crt";

constexpr size_t kMaxCallerBytes = 64;
constexpr size_t kHashLength = 64;

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

absl::StatusOr<std::string> ReadText(const fs::path& path) {
  const std::ifstream file(path);
  if (!file) return FileError("read", path);
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

absl::Status WriteText(const fs::path& path, std::string_view text) {
  const auto fill = [&](const fs::path& aside) {
    const bool written = (std::ofstream(aside) << text << std::flush).good();
    return written ? absl::OkStatus() : FileError("write", path);
  };
  return CreatePrivateFile(path, fill, /*replace=*/true);
}

absl::Status CheckCallerName(std::string_view name) {
  const auto fits = [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("._-@", letter);
  };
  if (name == kOwner || name == kAnonymous) {
    return absl::InvalidArgumentError("that name stands for callers with no token; choose another");
  }
  if (!name.empty() && name.size() <= kMaxCallerBytes && absl::ascii_isalnum(name.front()) &&
      std::ranges::all_of(name, fits)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a token's name has up to ", kMaxCallerBytes,
                   " letters, digits and ._-@, and starts with none of those marks"));
}

absl::Status WriteTokens(const fs::path& folder, const TokenTable& tokens) {
  std::string text = "# A token's SHA-256, its name and its role.\n";
  for (const auto& [hash, identity] : tokens) {
    absl::StrAppend(&text, hash, " ", identity.name, " ", NameOf(identity.role), "\n");
  }
  return WriteText(folder / kTokensFile, text);
}

// Runs `change` while no other process changes the folder.
absl::Status UnderLock(const fs::path& folder, absl::FunctionRef<absl::Status()> change) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return FileError("open", folder);
  const absl::Cleanup unlock = [descriptor] { close(descriptor); };
  return flock(descriptor, LOCK_EX) == 0 ? change() : FileError("lock", folder);
}

// What clients are to trust: the certificate's issuer, if the folder has it, or else itself.
absl::StatusOr<std::string> TrustedCertificate(const fs::path& folder) {
  for (const char* name : {kAuthorityFile, kCertificateFile}) {
    if (Exists(folder / name)) return ReadText(folder / name);
  }
  return "";
}

absl::StatusOr<std::string> NewToken() {
  std::array<unsigned char, 32> bytes = {};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    return absl::InternalError("OpenSSL has no random numbers");
  }
  return absl::StrCat(
      kTokenStart,
      absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace

absl::StatusOr<Role> ParseRole(std::string_view name) {
  const auto* const found = std::ranges::find(kRoleNames, name);
  if (found != kRoleNames.end()) return static_cast<Role>(found - kRoleNames.begin());
  return absl::InvalidArgumentError(
      absl::StrCat("there is no such role; give one of ", absl::StrJoin(kRoleNames, ", ")));
}

absl::StatusOr<TokenTable> ReadTokens(const fs::path& folder) {
  const fs::path path = folder / kTokensFile;
  if (!Exists(path) && Exists(ServerFolder(folder) / kTokensFile)) {
    return absl::FailedPreconditionError(absl::StrCat(
        folder.string(), " is the whole team's folder; give ", ServerFolder(folder).string()));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  TokenTable tokens;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    if (words.size() != 3 || words[0].size() != kHashLength || !CheckCallerName(words[1]).ok() ||
        !ParseRole(words[2]).ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat(path.string(), ", line ", number,
                       ": it is not a hash, a name and a role; mend or remove it"));
    }
    tokens[words[0]] = {words[1], *ParseRole(words[2])};
  }
  return tokens;
}

absl::StatusOr<std::optional<KeyPair>> ReadKeyPair(const fs::path& folder) {
  if (!Exists(folder / kCertificateFile) && !Exists(folder / kKeyFile)) return std::nullopt;
  KeyPair pair;
  ASSIGN_OR_RETURN(pair.certificate, ReadText(folder / kCertificateFile));
  ASSIGN_OR_RETURN(pair.key, ReadText(folder / kKeyFile));
  const absl::Status checked = CheckKeyPair(pair);
  if (checked.ok()) return pair;
  return absl::Status(checked.code(), absl::StrCat(folder.string(), ": ", checked.message()));
}

fs::path ServerFolder(const fs::path& team) { return team / "server"; }

fs::path CredentialsFile(const fs::path& team, std::string_view name) {
  return team / absl::StrCat(name, ".credentials");
}

absl::Status CreateServerFolder(const fs::path& team, const std::vector<std::string>& hosts) {
  std::optional<KeyPair> pair;
  if (!hosts.empty()) {
    ASSIGN_OR_RETURN(pair, MakeKeyPair(hosts));
  }
  const fs::path folder = ServerFolder(team);
  RETURN_IF_ERROR(CreatePrivateDirectories(folder));
  return UnderLock(folder, [&] {
    if (Exists(folder / kTokensFile) || (pair.has_value() && Exists(folder / kKeyFile))) {
      return absl::AlreadyExistsError(
          absl::StrCat(folder.string(),
                       " has credentials already; add to them with --add, or name a new folder"));
    }
    if (pair.has_value()) {
      RETURN_IF_ERROR(WriteText(folder / kCertificateFile, pair->certificate));
      RETURN_IF_ERROR(WriteText(folder / kKeyFile, pair->key));
    }
    return WriteTokens(folder, {});
  });
}

absl::Status AddCaller(const fs::path& team, const Identity& identity) {
  RETURN_IF_ERROR(CheckCallerName(identity.name));
  const fs::path folder = ServerFolder(team);
  return UnderLock(folder, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(TokenTable tokens, ReadTokens(folder));
    for (const auto& [hash, known] : tokens) {
      if (known.name != identity.name) continue;
      return absl::AlreadyExistsError(
          absl::StrCat(identity.name, " has a token; revoke it first, or choose another name"));
    }
    ASSIGN_OR_RETURN(const std::string certificate, TrustedCertificate(folder));
    ASSIGN_OR_RETURN(const std::string token, NewToken());
    RETURN_IF_ERROR(
        WriteText(CredentialsFile(team, identity.name), absl::StrCat(token, "\n", certificate)));
    tokens[ContentHash(token)] = identity;
    return WriteTokens(folder, tokens);
  });
}

absl::Status RevokeCaller(const fs::path& team, std::string_view name) {
  const fs::path folder = ServerFolder(team);
  return UnderLock(folder, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(TokenTable tokens, ReadTokens(folder));
    if (std::erase_if(tokens, [&](const auto& entry) { return entry.second.name == name; }) == 0) {
      return absl::NotFoundError(
          absl::StrCat("no token has that name; ", (folder / kTokensFile).string(), " lists them"));
    }
    RETURN_IF_ERROR(WriteTokens(folder, tokens));
    unlink(CredentialsFile(team, name).c_str());
    return absl::OkStatus();
  });
}

}  // namespace tilesmith
