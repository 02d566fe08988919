// A server's folder of credentials: its certificate and key, and the hashes of its tokens.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/certificate.h"
#include "server/roles.h"

namespace tilesmith {

// By the token's ContentHash. A token is 256 random bits, so a quick hash without salt is enough.
using TokenTable = std::map<std::string, Identity>;

absl::StatusOr<Role> ParseRole(std::string_view name);

// These read a server's folder. Errors name the file and the line, and never quote them.
absl::StatusOr<TokenTable> ReadTokens(const std::filesystem::path& folder);
// Nothing if the folder has neither a certificate nor a key.
absl::StatusOr<std::optional<KeyPair>> ReadKeyPair(const std::filesystem::path& folder);

// The rest take a team's folder. It holds the server's, and a file to hand out for each token. They
// may run beside each other and beside a server.
std::filesystem::path ServerFolder(const std::filesystem::path& team);
std::filesystem::path CredentialsFile(const std::filesystem::path& team, std::string_view name);

// Makes the server's folder, with no tokens. Without `hosts` it has no certificate either, and is
// good for loopback only. ALREADY_EXISTS if there is one.
absl::Status CreateServerFolder(const std::filesystem::path& team,
                                const std::vector<std::string>& hosts);

// Makes a token and its file. ALREADY_EXISTS if the name is taken.
absl::Status AddCaller(const std::filesystem::path& team, const Identity& identity);

// Forgets the token, and removes its file. NOT_FOUND if there is no such name.
absl::Status RevokeCaller(const std::filesystem::path& team, std::string_view name);

}  // namespace tilesmith
