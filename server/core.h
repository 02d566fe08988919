// The state and the threads that the services share.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/allowance.h"
#include "server/dispatcher.h"
#include "server/fleet.h"
#include "server/index.h"
#include "server/journal.h"
#include "server/limits.h"
#include "server/task_queue.h"
#include "storage/store.h"

namespace tilesmith {

// The queues come last, so that they drain before what their tasks use is destroyed.
struct Core {
  // What a call holds while it waits.
  using Room = std::array<Allowance::Portion, 3>;

  Core(std::unique_ptr<Store> opened, Journal::Log log)
      : store(std::move(opened)), journal(std::move(log)) {}

  // RESOURCE_EXHAUSTED if the calls that wait already leave none.
  absl::StatusOr<Room> RoomFor(const google::protobuf::Message& request, int64_t queries = 0) {
    Room room;
    ASSIGN_OR_RETURN(room[0], open_calls.Take(1));
    ASSIGN_OR_RETURN(room[1], open_queries.Take(queries));
    ASSIGN_OR_RETURN(room[2], open_bytes.Take(static_cast<int64_t>(request.ByteSizeLong())));
    return room;
  }

  std::unique_ptr<Store> store;
  Journal journal;
  Index index;
  Fleet fleet;
  Allowance open_calls{kMaxOpenCalls, "open calls"};
  Allowance open_queries{kMaxOpenQueries, "queries in open calls"};
  Allowance open_bytes{kMaxOpenBytes, "bytes in open calls"};
  Allowance workers{kMaxWorkers, "workers"};
  // Once it is loaded, it is used only from `dispatch`.
  Dispatcher dispatcher{*store, index, fleet, journal, absl::Now};
  TaskQueue dispatch{1, [this] { return dispatcher.Advance(); }};
  // Apart, so that a plan's download never waits behind a long batch of predictions.
  TaskQueue reads{2};
  TaskQueue predictions{std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 4)};
};

}  // namespace tilesmith
