// The tables, how a file comes to have them, and how it is copied.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "storage/sqlite.h"

namespace tilesmith {

// Script i takes a database from version i to version i + 1, and an empty file has version 0.
// Scripts are only ever appended.
absl::Span<const std::string_view> Migrations();

// Opens `path` for writing, in WAL mode with fully synced commits, creating it if it is missing.
// The migrations that it lacks are applied in one transaction. The caller holds its DatabaseLock.
// A file from a newer version or another program (FAILED_PRECONDITION), or with a corrupt schema
// (DATA_LOSS), is refused before anything is written.
absl::StatusOr<std::unique_ptr<sql::Connection>> OpenAndMigrate(
    const std::filesystem::path& path, absl::Span<const std::string_view> migrations);

// Writes one committed state of the database, compacted, to the new file `copy`, as
// CreatePrivateFile does. It needs no lock, and does not hold up a server.
absl::Status BackUp(const std::filesystem::path& database, const std::filesystem::path& copy);

}  // namespace tilesmith
