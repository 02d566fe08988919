// Kills the server, real workers and their candidates while clients keep them busy.
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/fleet/rig.h"
#include "storage/sqlite.h"

namespace tilesmith {
namespace {

constexpr int kWorkers = 2;
constexpr int kCallers = 3;
constexpr int kLongestPauseMs = 150;

v1::Problem SmallGemm(int number) {
  return FakeGemm(1 + number % 64, 1 + number / 64 % 64, 8 + number / 4096);
}

// Callers that ask for one new problem after another, and remember what they were told.
class Load {
 public:
  explicit Load(std::string address) : address_(std::move(address)) {
    for (int caller = 0; caller < kCallers; ++caller) {
      callers_.emplace_back([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) Ask(next_++);
      });
    }
  }

  // Waits for the outcomes of the problems that are asked.
  void Stop() { callers_.clear(); }

  int ended() const { return ended_; }
  int stuck() const { return stuck_; }

  // The plans that were acknowledged, by their problems' numbers.
  std::map<int, std::string> plans() const {
    const absl::MutexLock lock(mutex_);
    return plans_;
  }

 private:
  void Ask(int number) {
    absl::StatusOr<v1::Answer> answer;
    const bool ended = Eventually([&] {
      const absl::StatusOr<Client> client = Client::Connect(address_);
      answer = client.ok() ? client->Tune(ScopeFor("cpu"), SmallGemm(number), kTestPatience)
                           : client.status();
      return !absl::IsUnavailable(answer.status());
    });
    // A job that was killed three times is parked, which is an end too.
    if (!ended || !(answer.ok() || absl::IsAborted(answer.status()))) {
      absl::FPrintF(stderr, "problem %d: %s\n", number, answer.status().ToString());
      ++stuck_;
    }
    ++ended_;
    const absl::MutexLock lock(mutex_);
    if (answer.ok()) plans_[number] = answer->plan_id();
  }

  const std::string address_;
  std::atomic<int> next_ = 0;
  std::atomic<int> ended_ = 0;
  std::atomic<int> stuck_ = 0;
  mutable absl::Mutex mutex_;
  std::map<int, std::string> plans_;
  std::vector<std::jthread> callers_;
};

// Returns whether there was one.
bool KillChildOf(const Process& parent) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    // "ID (NAME) STATE PARENT ...". A process that ends meanwhile has an empty line.
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line);
    pid_t id = 0;
    pid_t parent_id = 0;
    char state = 0;
    std::istringstream(line) >> id;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent_id;
    if (id > 0 && parent_id == parent.id() && state != 'Z') return kill(id, SIGKILL) == 0;
  }
  return false;
}

absl::Status CheckKept(const Rig& rig, const std::map<int, std::string>& plans, bool download) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(rig.socket()));
  for (const auto& [number, plan_id] : plans) {
    v1::LookupRequest request;
    *request.mutable_scope() = ScopeFor("cpu");
    *request.add_queries()->mutable_problem() = SmallGemm(number);
    ASSIGN_OR_RETURN(const v1::LookupResponse response, client.Lookup(request));
    RETURN_IF_ERROR(Require(response.replies(0).answer().plan_id() == plan_id,
                            absl::StrCat("the answer to problem ", number, " was lost")));
    if (download) RETURN_IF_ERROR(client.GetPlan(plan_id).status());
  }
  return absl::OkStatus();
}

absl::Status CheckIntegrity(const std::filesystem::path& database) {
  ASSIGN_OR_RETURN(const auto connection,
                   sql::Connection::Open(database, sql::Connection::Mode::kReadOnly));
  return connection->Run("PRAGMA integrity_check", {}, [](sql::Row& row) {
    const std::string_view verdict = row.Bytes();
    return Require(verdict == "ok", verdict);
  });
}

}  // namespace

absl::Status TryKills(int64_t rounds) {
  Rig rig;
  setenv("XDG_CACHE_HOME", (rig.directory() / "cache").c_str(), /*replace=*/1);
  RETURN_IF_ERROR(rig.Serve());
  const auto start_worker = [&] {
    return rig.Start({"worker", "--device", "cpu", "--server", rig.socket(), "--wait", "90"});
  };
  std::array<std::unique_ptr<Process>, kWorkers> workers;
  for (auto& worker : workers) worker = start_worker();
  RETURN_IF_ERROR(
      Require(Eventually([&] { return absl::StrContains(workers[0]->Errors(), "Working"); }),
              "no worker has started"));

  Load load(rig.socket());
  std::mt19937 random(1);
  int servers = 0;
  int killed_workers = 0;
  int candidates = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    // Some kills follow an answer, and the others fall into the recovery from the kill before.
    if (const int before = load.ended(); random() % 2 == 0) {
      RETURN_IF_ERROR(Require(Eventually([&] { return load.ended() > before; }), "nothing moves"));
    }
    absl::SleepFor(absl::Milliseconds(random() % kLongestPauseMs));
    std::unique_ptr<Process>& worker = workers[random() % kWorkers];
    if (round % 3 == 0) {
      RETURN_IF_ERROR(rig.Serve());
      RETURN_IF_ERROR(CheckKept(rig, load.plans(), /*download=*/false));
      ++servers;
    } else if (round % 3 == 1) {
      worker = start_worker();
      ++killed_workers;
    } else {
      candidates += Eventually([&] { return KillChildOf(*worker); });
    }
  }
  load.Stop();

  RETURN_IF_ERROR(rig.Serve());
  RETURN_IF_ERROR(CheckKept(rig, load.plans(), /*download=*/true));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(rig.socket()));
  const bool drained = Eventually([&] {
    const auto status = client.GetStatus();
    return status.ok() && OpenJobs(*status) == 0;
  });
  RETURN_IF_ERROR(Require(drained && load.stuck() == 0, "a job got neither an answer nor parked"));
  RETURN_IF_ERROR(Require(!load.plans().empty(), "nothing was answered"));
  RETURN_IF_ERROR(CheckIntegrity(rig.database()));
  absl::PrintF(
      "Killed %d servers, %d workers and %d candidates. All %d answers were kept, %d jobs were "
      "parked, none is stuck, and the database is sound\n",
      servers, killed_workers, candidates, load.plans().size(), load.ended() - load.plans().size());
  return absl::OkStatus();
}

}  // namespace tilesmith
