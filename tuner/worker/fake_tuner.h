// A Tuner for tests, which needs no device.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "proto/identity.h"
#include "tuner/search/tuner.h"

namespace tilesmith {

// A plain bf16 product.
inline v1::Problem FakeGemm(int64_t m, int64_t n = 64, int64_t k = 64) {
  v1::Problem problem;
  problem.mutable_gemm()->set_m(m);
  problem.mutable_gemm()->set_n(n);
  problem.mutable_gemm()->set_k(k);
  problem.mutable_gemm()->set_dtype(v1::BF16);
  return problem;
}

// An H100 with this driver.
inline v1::Device FakeDevice(int driver_version = 13000) {
  v1::Device device;
  device.set_name("cuda:0");
  device.mutable_stack()->set_driver_version(driver_version);
  v1::Target& target = *device.mutable_target();
  target.set_name("h100");
  target.set_backend(v1::CUDA);
  target.set_architecture("sm_90");
  target.set_units(132);
  target.set_shared_memory_bytes(227 << 10);
  target.set_cache_bytes(50 << 20);
  target.set_memory_bytes(int64_t{79} << 30);
  target.set_memory_bytes_per_second(3e12);
  target.set_matrix_flops_per_second(1e15);
  return device;
}

// Adds a family's verified winner, with its measurement, plan and binary.
inline v1::Winner& AddWinner(v1::Report& report, const std::string& family, double us,
                             int tile = 1) {
  v1::Winner& winner = *report.add_winners();
  winner.mutable_config()->set_family(family);
  (*winner.mutable_config()->mutable_parameters())["tile"] = tile;
  winner.mutable_latency()->set_us(us);
  v1::Measurement& measurement = *report.add_measurements();
  *measurement.mutable_config() = winner.config();
  *measurement.mutable_latency() = winner.latency();
  measurement.set_outcome(v1::Measurement::VERIFIED);
  v1::Binary& binary = *report.add_binaries();
  binary.set_code(ConfigName(winner.config()));
  binary.set_hash(ContentHash(binary.code()));
  winner.mutable_plan()->add_steps()->mutable_kernel()->set_binary(binary.hash());
  return winner;
}

// Records its jobs. Each has two candidates, and "hopper" wins at `us`. Thread-safe.
class FakeTuner final : public Tuner {
 public:
  // Runs before each candidate, and may block. An error ends the search.
  using Hook = std::function<absl::Status()>;

  explicit FakeTuner(Hook before_candidate = absl::OkStatus, v1::Device device = FakeDevice(),
                     double us = 10)
      : before_candidate_(std::move(before_candidate)), device_(std::move(device)), us_(us) {}

  const v1::Device& device() const override { return device_; }
  std::vector<std::string> families() const override { return {"cublaslt", "hopper"}; }

  absl::StatusOr<v1::Report> Tune(const v1::Job& job, const OnProgress& on_progress) override {
    {
      const absl::MutexLock lock(mutex_);
      jobs_.push_back(job);
    }
    v1::Progress progress;
    progress.set_planned(2);
    while (progress.measured() < progress.planned()) {
      if (absl::Status status = before_candidate_(); !status.ok()) return status;
      progress.set_measured(progress.measured() + 1);
      if (!on_progress(progress)) return absl::CancelledError("abandoned");
    }
    v1::Report report;
    AddWinner(report, "hopper", us_);
    AddWinner(report, "cublaslt", 12).set_vendor_default(true);
    return report;
  }

  std::vector<v1::Job> jobs() const {
    const absl::MutexLock lock(mutex_);
    return jobs_;
  }

 private:
  const Hook before_candidate_;
  const v1::Device device_;
  const double us_;
  mutable absl::Mutex mutex_;
  std::vector<v1::Job> jobs_;
};

}  // namespace tilesmith
