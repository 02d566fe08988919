#include "tests/command_fixture.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/json/json.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;

std::string FindProgram(const char* package, const char* name) {
  if (const char* runfiles = std::getenv("TEST_SRCDIR")) {
    return fs::path(runfiles) / "tilesmith" / package / name;
  }
  return fs::read_symlink("/proc/self/exe").parent_path() / "../bin" / name;
}

template <typename Message>
std::vector<Message> ParseLines(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::vector<Message> messages;
  for (const std::string_view line : absl::StrSplit(outcome.out, '\n', absl::SkipEmpty())) {
    const absl::Status status =
        google::protobuf::json::JsonStringToMessage(line, &messages.emplace_back());
    EXPECT_TRUE(status.ok()) << status << " in " << line;
  }
  return messages;
}

// Waits until the process has printed a whole line with `words`, and returns its last word.
std::string AwaitLine(const Process& process, std::string_view words) {
  std::string errors;
  CHECK(Eventually([&] {
    errors = process.Errors();
    return errors.ends_with('\n') &&
           (absl::StrContains(errors, words) || absl::StrContains(errors, "error: "));
  })) << errors;
  EXPECT_TRUE(absl::StrContains(errors, words)) << errors;
  errors.resize(std::min(errors.size(), errors.find('\n', errors.find(words))));
  return errors.substr(errors.rfind(' ') + 1);
}

}  // namespace

CommandFixture::CommandFixture() {
  // Not Bazel's own directory, whose path is too long for a socket.
  std::string directory = "/tmp/tilesmith-test-XXXXXX";
  CHECK(mkdtemp(directory.data()) != nullptr);
  directory_ = directory;
  fs::current_path(directory_);
  setenv("XDG_DATA_HOME", (directory_ / "data").c_str(), /*replace=*/1);
  unsetenv("TILESMITH_CREDENTIALS");
  setenv("XDG_CACHE_HOME", (directory_ / "cache").c_str(), /*replace=*/1);
}

CommandFixture::~CommandFixture() {
  processes_.clear();
  fs::current_path(directory_.parent_path());
  fs::remove_all(directory_);
}

std::string CommandFixture::Tilesmith() { return FindProgram("client/cli", "tilesmith"); }
std::string CommandFixture::FleetTrials() { return FindProgram("bench/fleet", "fleet"); }
std::string CommandFixture::Example() { return FindProgram("client/examples", "gemm_example"); }

Process& CommandFixture::Start(std::string_view arguments, const std::string& program,
                               const std::string& out, const std::string& err) {
  std::vector<std::string> command = absl::StrSplit(arguments, ' ', absl::SkipEmpty());
  command.insert(command.begin(), program);
  const size_t number = processes_.size();
  return processes_.emplace_back(command, out.empty() ? absl::StrCat(number, ".out") : out,
                                 err.empty() ? absl::StrCat(number, ".err") : err);
}

Process& CommandFixture::StartServer(std::string_view arguments) {
  Process& server = Start(absl::StrCat("serve ", arguments));
  address_ = AwaitLine(server, "Serving ");
  return server;
}

std::string CommandFixture::PortOf(const Process& server) {
  return AwaitLine(server, "Listening at ");
}

Process& CommandFixture::StartWorker(const std::string& device) {
  Process& worker = Start(absl::StrCat("worker --device ", device, " --server ", address_));
  AwaitLine(worker, "Working on ");
  return worker;
}

std::vector<v1::Answer> CommandFixture::AnswersOf(const Outcome& outcome) {
  return ParseLines<v1::Answer>(outcome);
}

std::vector<v1::Answer> CommandFixture::Tune(std::string_view arguments,
                                             const std::string& device) {
  return AnswersOf(Run(absl::StrCat("tune ", arguments, " --json --device ", device)));
}

std::vector<StoredResult> CommandFixture::Results(std::string_view arguments) {
  return ParseLines<StoredResult>(Run(absl::StrCat("results --json --measurements ", arguments)));
}

void CommandFixture::WriteFile(const fs::path& path, std::string_view bytes) {
  CHECK(std::ofstream(path, std::ios::binary) << bytes << std::flush) << path;
}

}  // namespace tilesmith
