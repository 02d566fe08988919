// The fixture of tests that run the real programs, as a user would.
#pragma once

#include <filesystem>
#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "proto/tuning_service.pb.h"
#include "tests/process.h"

namespace tilesmith {

using StoredResult = v1::ListResultsResponse::Result;

// Each test has a directory of its own, which is its current one and holds its user's files.
class CommandFixture : public testing::Test {
 protected:
  CommandFixture();
  ~CommandFixture() override;

  // In the build's tree or in the bundle.
  static std::string Tilesmith();
  static std::string Example();
  static std::string FleetTrials();

  // `arguments` are split at spaces. The streams go to new files, unless others are given.
  Process& Start(std::string_view arguments, const std::string& program = Tilesmith(),
                 const std::string& out = "", const std::string& err = "");
  Outcome Run(std::string_view arguments) { return Start(arguments).Wait(); }

  // These return once it is ready.
  Process& StartServer(std::string_view arguments = "");
  Process& StartWorker(const std::string& device = "cpu");
  // The server's owner's socket.
  const std::string& address() const { return address_; }
  // Its first --listen address, as it was bound.
  static std::string PortOf(const Process& server);

  // The lines of a `tune --json` that must have succeeded.
  static std::vector<v1::Answer> AnswersOf(const Outcome& outcome);
  std::vector<v1::Answer> Tune(std::string_view arguments, const std::string& device = "cpu");
  std::vector<StoredResult> Results(std::string_view arguments = "");

  static void WriteFile(const std::filesystem::path& path, std::string_view bytes);

 private:
  std::filesystem::path directory_;
  std::list<Process> processes_;
  std::string address_;
};

}  // namespace tilesmith
