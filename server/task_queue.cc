#include "server/task_queue.h"

#include <utility>

namespace tilesmith {

TaskQueue::TaskQueue(int threads, std::function<absl::Time()> upkeep) : upkeep_(std::move(upkeep)) {
  for (int thread = 0; thread < threads; ++thread) threads_.emplace_back([this] { Run(); });
}

TaskQueue::~TaskQueue() {
  {
    const absl::MutexLock lock(mutex_);
    ending_ = true;
  }
  for (std::thread& thread : threads_) thread.join();
}

void TaskQueue::Post(absl::AnyInvocable<void()> task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
}

void TaskQueue::Run() {
  const auto wanted = [this] { return ending_ || !tasks_.empty(); };
  absl::Time next_upkeep = absl::InfiniteFuture();
  while (true) {
    absl::AnyInvocable<void()> task;
    {
      const absl::MutexLock lock(mutex_);
      if (mutex_.AwaitWithDeadline(absl::Condition(&wanted), next_upkeep)) {
        if (tasks_.empty()) return;
        task = std::move(tasks_.front());
        tasks_.pop_front();
      }
    }
    if (task != nullptr) task();
    if (upkeep_ != nullptr) next_upkeep = upkeep_();
  }
}

}  // namespace tilesmith
