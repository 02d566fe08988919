// The subcommands, once their arguments are parsed. docs/cli.md is their manual. Each prints its
// results to stdout and its notes to stderr, and returns the error that ends it, unprinted.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/formats/problem_options.h"

namespace tilesmith {

// The hidden subcommand in which a worker's candidates run.
inline constexpr char kCandidateSubcommand[] = "run-candidates";

// Whom to ask: a running server, or a database. With neither, the user's own database.
struct ServerChoice {
  std::string address;
  std::string database;
};

struct TuneCommand {
  // One problem, or else a file.
  const OperationSyntax* operation = nullptr;
  std::string shape;
  OptionValues values;
  std::string file;

  ServerChoice server;
  std::string device;
  std::string target;
  std::vector<std::string> families;
  // 0: the server's default.
  double budget_seconds = 0;
  // How long the target may be without a worker.
  double wait_seconds = 30;
  bool exhaustive = false;
  bool json = false;
};

struct ServeCommand {
  std::string database;
  std::vector<std::string> listen_addresses;
};

struct WorkerCommand {
  ServerChoice server;
  // Empty: the default device.
  std::vector<std::string> devices;
  // How long the server may take to appear.
  double wait_seconds = 2;
};

struct ResultsCommand {
  ServerChoice server;
  std::string target;
  std::string operation;
  std::string dtype;
  std::string family;
  bool measurements = false;
  bool json = false;
};

struct PlanCommand {
  ServerChoice server;
  std::vector<std::string> plan_ids;
  std::string output_directory;
};

absl::Status Run(const TuneCommand& command);
absl::Status Run(const ResultsCommand& command);
absl::Status Run(const PlanCommand& command);

// These run until SIGINT or SIGTERM. Call them before the process has a second thread.
absl::Status Run(const ServeCommand& command);
absl::Status Run(const WorkerCommand& command);

}  // namespace tilesmith
