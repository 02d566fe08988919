// Threads for the work that must not block gRPC's own.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace tilesmith {

// Starts tasks in the order in which they were posted. Thread-safe.
class TaskQueue {
 public:
  // `upkeep`, if given, runs after each task, and at the time that it last returned.
  explicit TaskQueue(int threads, std::function<absl::Time()> upkeep = nullptr);

  // Runs all that is posted, and all that this posts in turn.
  ~TaskQueue();

  void Post(absl::AnyInvocable<void()> task);

  // Posts `task` and waits for its result. Not for the queue's own threads.
  template <typename Task>
  auto Await(Task task) {
    std::packaged_task<decltype(task())()> packaged(std::move(task));
    auto result = packaged.get_future();
    Post(std::move(packaged));
    return result.get();
  }

 private:
  void Run();

  const std::function<absl::Time()> upkeep_;
  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace tilesmith
