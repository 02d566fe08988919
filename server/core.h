// The state and the threads that the services share.
#pragma once

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "server/dispatcher.h"
#include "server/fleet.h"
#include "server/index.h"
#include "server/task_queue.h"
#include "storage/store.h"

namespace tilesmith {

// The queues come last, so that they drain before what their tasks use is destroyed.
struct Core {
  explicit Core(std::unique_ptr<Store> opened) : store(std::move(opened)) {}

  std::unique_ptr<Store> store;
  Index index;
  Fleet fleet;
  // Once it is loaded, it is used only from `dispatch`.
  Dispatcher dispatcher{*store, index, fleet, absl::Now};
  TaskQueue dispatch{1, [this] { return dispatcher.Advance(); }};
  // Apart, so that a plan's download never waits behind a long batch of predictions.
  TaskQueue reads{2};
  TaskQueue predictions{std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 4)};
};

}  // namespace tilesmith
