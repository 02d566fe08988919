#include "tuner/search/compile_queue.h"

#include <algorithm>
#include <utility>

namespace tilesmith {

CompileQueue::CompileQueue(Compiler& compiler, int threads) : compiler_(compiler) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

CompileQueue::~CompileQueue() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  added_.SignalAll();
}

void CompileQueue::Add(const Program& program) {
  if (compiler_.IsCached(program)) return;
  const absl::MutexLock lock(mutex_);
  if (!unfinished_.insert(program.source).second) return;
  waiting_.push_back(program.source);
  added_.Signal();
}

int CompileQueue::AwaitAny(absl::Span<const Recipe* const> recipes, absl::Time deadline) {
  const absl::MutexLock lock(mutex_);
  do {
    for (size_t i = 0; i < recipes.size(); ++i) {
      if (std::ranges::none_of(recipes[i]->programs, [&](const Program& program) {
            return unfinished_.contains(program.source);
          })) {
        return static_cast<int>(i);
      }
    }
  } while (!finished_.WaitWithDeadline(&mutex_, deadline));
  return -1;
}

void CompileQueue::Clear() {
  const absl::MutexLock lock(mutex_);
  for (const std::string& source : waiting_) unfinished_.erase(source);
  waiting_.clear();
}

void CompileQueue::Work() {
  while (true) {
    Program program;
    {
      const absl::MutexLock lock(mutex_);
      while (!stopping_ && waiting_.empty()) added_.Wait(&mutex_);
      if (stopping_) return;
      program.source = std::move(waiting_.front());
      waiting_.pop_front();
    }
    // The compiler keeps the result, or the error, for whoever asks next.
    compiler_.Compile(program).IgnoreError();
    const absl::MutexLock lock(mutex_);
    unfinished_.erase(program.source);
    finished_.SignalAll();
  }
}

}  // namespace tilesmith
