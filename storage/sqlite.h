// A thin layer over SQLite: owned handles, cached statements, bound parameters and Status.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tilesmith::sql {

// Bytes that are not text.
struct Blob {
  std::string_view bytes;
};

// A parameter. Integers of every width are passed as int64_t.
using Value = std::variant<int64_t, double, std::string_view, Blob>;

// The current row of a query, read from left to right. Views end with the row.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Integer();
  double Real();
  // Text or a blob.
  std::string_view Bytes();

 private:
  sqlite3_stmt* statement_;
  int column_ = 0;
};

// One connection, for one thread at a time. Failures name the file. DATA_LOSS: it is corrupt.
// FAILED_PRECONDITION: it is no SQLite file, or cannot be opened or written. RESOURCE_EXHAUSTED:
// the disk is full.
class Connection {
 public:
  enum class Mode : uint8_t {
    kReadWrite,
    kReadOnly,
    // Takes no lock, makes no side file and ignores the write-ahead log.
    kImmutable,
  };

  // The file must exist.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::filesystem::path& path,
                                                          Mode mode);

  // Runs several statements, with no parameters.
  absl::Status RunScript(const std::string& script);

  // Runs one statement, which stays prepared. `on_row` may run others, but not this one.
  absl::Status Run(std::string_view statement, absl::Span<const Value> parameters = {});
  absl::Status Run(std::string_view statement, absl::Span<const Value> parameters,
                   absl::FunctionRef<absl::Status(Row&)> on_row);

  // The first column of the statement's last row, or 0 if it has none.
  absl::StatusOr<int64_t> Integer(std::string_view statement,
                                  absl::Span<const Value> parameters = {});

  // Commits all that `body` does, or none of it. Its reads see one snapshot.
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);

 private:
  struct Release {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  Connection(std::filesystem::path path, Mode mode) : path_(std::move(path)), mode_(mode) {}
  absl::StatusOr<sqlite3_stmt*> Prepare(std::string_view statement);
  absl::Status Check(int code) const;

  std::filesystem::path path_;
  Mode mode_;
  std::unique_ptr<sqlite3, Release> handle_;
  absl::flat_hash_map<std::string, std::unique_ptr<sqlite3_stmt, Release>> statements_;
};

}  // namespace tilesmith::sql
