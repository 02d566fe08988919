#include "storage/sqlite.h"

#include <sqlite3.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "storage/database_file.h"

namespace tilesmith::sql {
namespace {

// Only outside tools, such as the sqlite3 shell, ever make a connection wait.
constexpr int kBusyTimeoutMs = 5000;

// SQLite binds NULL for a null pointer, which an empty view may hold.
const char* NonNull(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

int Bind(sqlite3_stmt* statement, int position, const Value& value) {
  return std::visit(
      absl::Overload{
          [&](int64_t integer) { return sqlite3_bind_int64(statement, position, integer); },
          [&](double real) { return sqlite3_bind_double(statement, position, real); },
          [&](std::string_view text) {
            return sqlite3_bind_text64(statement, position, NonNull(text), text.size(),
                                       SQLITE_STATIC, SQLITE_UTF8);
          },
          [&](Blob blob) {
            return sqlite3_bind_blob64(statement, position, NonNull(blob.bytes), blob.bytes.size(),
                                       SQLITE_STATIC);
          }},
      value);
}

}  // namespace

int64_t Row::Integer() { return sqlite3_column_int64(statement_, column_++); }

double Row::Real() { return sqlite3_column_double(statement_, column_++); }

std::string_view Row::Bytes() {
  // The size is asked for second, since fetching may convert the value.
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column_));
  return {bytes, static_cast<size_t>(sqlite3_column_bytes(statement_, column_++))};
}

void Connection::Release::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }

void Connection::Release::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const std::filesystem::path& path,
                                                             Mode mode) {
  std::unique_ptr<Connection> connection(new Connection(path, mode));
  const std::string uri =
      absl::StrCat("file:", UriPath(path), mode == Mode::kImmutable ? "?immutable=1" : "");
  const int access = mode == Mode::kReadWrite ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
  sqlite3* handle = nullptr;
  const int code = sqlite3_open_v2(uri.c_str(), &handle,
                                   access | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  connection->handle_.reset(handle);
  RETURN_IF_ERROR(connection->Check(code));
  sqlite3_busy_timeout(handle, kBusyTimeoutMs);
  return connection;
}

absl::Status Connection::RunScript(const std::string& script) {
  return Check(sqlite3_exec(handle_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

absl::Status Connection::Run(std::string_view statement, absl::Span<const Value> parameters) {
  return Run(statement, parameters, [](Row&) { return absl::OkStatus(); });
}

absl::Status Connection::Run(std::string_view statement, absl::Span<const Value> parameters,
                             absl::FunctionRef<absl::Status(Row&)> on_row) {
  ASSIGN_OR_RETURN(sqlite3_stmt* const prepared, Prepare(statement));
  const absl::Cleanup reset = [prepared] {
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
  };
  int position = 0;
  for (const Value& value : parameters) RETURN_IF_ERROR(Check(Bind(prepared, ++position, value)));
  int code = sqlite3_step(prepared);
  for (; code == SQLITE_ROW; code = sqlite3_step(prepared)) {
    Row row(prepared);
    RETURN_IF_ERROR(on_row(row));
  }
  return Check(code);
}

absl::StatusOr<int64_t> Connection::Integer(std::string_view statement,
                                            absl::Span<const Value> parameters) {
  int64_t value = 0;
  RETURN_IF_ERROR(Run(statement, parameters, [&](Row& row) {
    value = row.Integer();
    return absl::OkStatus();
  }));
  return value;
}

absl::Status Connection::Transact(absl::FunctionRef<absl::Status()> body) {
  RETURN_IF_ERROR(Run(mode_ == Mode::kReadWrite ? "BEGIN IMMEDIATE" : "BEGIN"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  // Some failures, such as a full disk, have rolled back already.
  if (sqlite3_get_autocommit(handle_.get()) == 0) status.Update(Run("ROLLBACK"));
  return status;
}

absl::StatusOr<sqlite3_stmt*> Connection::Prepare(std::string_view statement) {
  if (const auto found = statements_.find(statement); found != statements_.end()) {
    return found->second.get();
  }
  sqlite3_stmt* prepared = nullptr;
  RETURN_IF_ERROR(
      Check(sqlite3_prepare_v3(handle_.get(), statement.data(), static_cast<int>(statement.size()),
                               SQLITE_PREPARE_PERSISTENT, &prepared, nullptr)));
  statements_[statement].reset(prepared);
  return prepared;
}

absl::Status Connection::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const std::string cause = absl::StrCat(path_.string(), ": ", sqlite3_errmsg(handle_.get()));
  switch (code) {
    case SQLITE_CORRUPT:
      return absl::DataLossError(absl::StrCat(cause, "; restore a backup, or name another file"));
    case SQLITE_NOTADB:
      return absl::FailedPreconditionError(absl::StrCat(cause, "; name another file"));
    case SQLITE_FULL:
      return absl::ResourceExhaustedError(absl::StrCat(cause, "; free some space"));
    case SQLITE_IOERR: {
      // A quota, a limit on a file's size and a disk that fills at the sync all come this way.
      const int error = sqlite3_system_errno(handle_.get());
      const std::string why =
          absl::StrCat(cause, " (", std::generic_category().message(error), ")");
      return error == ENOSPC || error == EDQUOT || error == EFBIG
                 ? absl::ResourceExhaustedError(absl::StrCat(why, "; free some space"))
                 : absl::InternalError(absl::StrCat(why, "; check the disk and its free space"));
    }
    case SQLITE_BUSY:
      return absl::FailedPreconditionError(
          absl::StrCat(cause, "; close the other program that has it open"));
    case SQLITE_CANTOPEN:
    case SQLITE_PERM:
    case SQLITE_READONLY:
      return absl::FailedPreconditionError(
          absl::StrCat(cause, "; check its permissions and its directory's"));
    default:
      return absl::InternalError(cause);
  }
}

}  // namespace tilesmith::sql
