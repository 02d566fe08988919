// Compiles programs on several threads while the caller measures.
#pragma once

#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "kernels/family/family.h"
#include "kernels/runtime/compiler.h"

namespace tilesmith {

// The binaries stay in the compiler, which must outlive the queue. Thread-safe.
class CompileQueue {
 public:
  CompileQueue(Compiler& compiler, int threads);
  // Waits for the compilations that have begun.
  ~CompileQueue();

  Compiler& compiler() { return compiler_; }
  int threads() const { return static_cast<int>(threads_.size()); }

  // Programs are compiled in the order in which they were first added.
  void Add(const Program& program);

  // The position of the first recipe none of whose programs is waiting or being compiled. It waits
  // for one until the deadline, and then returns -1.
  int AwaitAny(absl::Span<const Recipe* const> recipes, absl::Time deadline);

  // Drops the programs that no thread has begun.
  void Clear();

 private:
  void Work();

  Compiler& compiler_;
  absl::Mutex mutex_;
  absl::CondVar added_;
  absl::CondVar finished_;
  std::deque<std::string> waiting_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> unfinished_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tilesmith
