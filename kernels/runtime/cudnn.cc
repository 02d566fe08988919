#include "kernels/runtime/cudnn.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "kernels/problem/expression.h"
#include "kernels/runtime/arguments.h"
#include "kernels/runtime/cudnn_call.h"

namespace tilesmith {
namespace cudnn {
namespace {

// The names of a call's settings.
constexpr const char* kEngine = "engine";
constexpr const char* kKnobPrefix = "knob_";
constexpr const char* kWorkspaceKib = "workspace_kib";

// More than any engine has, and fewer than the types of knob that any cuDNN 9 knows.
constexpr int kMostKnobs = 32;

// Each of cuDNN's lists is read until there are this many suggestions in all. PyTorch's benchmark
// mode times the first ten engines that the first two lists give.
constexpr std::array<std::pair<cudnnBackendHeurMode_t, size_t>, 3> kHeuristics = {
    {{CUDNN_HEUR_MODE_A, 20}, {CUDNN_HEUR_MODE_FALLBACK, 12}, {CUDNN_HEUR_MODE_B, 28}}};

// What the engines that are compiled at run time may take to build, together, for one problem.
constexpr absl::Duration kCompileAllowance = absl::Seconds(1);

// An engine's global index, with its knobs' values by their types.
struct Choice {
  friend bool operator==(const Choice&, const Choice&) = default;

  int64_t engine = -1;
  std::map<int, int64_t> knobs;
};

absl::StatusOr<Choice> ChoiceOf(const LibrarySettings& settings) {
  Choice choice;
  for (const auto& [name, value] : settings) {
    std::string_view rest = name;
    int knob = 0;
    if (name == kEngine) {
      choice.engine = value;
    } else if (absl::ConsumePrefix(&rest, kKnobPrefix) && absl::SimpleAtoi(rest, &knob)) {
      choice.knobs[knob] = value;
    } else if (name != kWorkspaceKib) {
      return absl::InvalidArgumentError(absl::StrCat("a cuDNN call has no setting ", name));
    }
  }
  if (choice.engine < 0) return absl::InvalidArgumentError("a cuDNN call lacks its engine");
  return choice;
}

absl::StatusOr<LibrarySettings> SettingsOf(const Choice& choice, int64_t workspace_bytes) {
  LibrarySettings settings;
  bool fits = true;
  const auto set = [&](const std::string& name, int64_t value) {
    fits &= std::in_range<int32_t>(value);
    settings[name] = static_cast<int32_t>(value);
  };
  set(kEngine, choice.engine);
  for (const auto& [knob, value] : choice.knobs) set(absl::StrCat(kKnobPrefix, knob), value);
  if (workspace_bytes > 0) set(kWorkspaceKib, CeilDiv(workspace_bytes, 1024));
  if (!fits) return absl::InternalError("a setting of the engine overflows 32 bits");
  return settings;
}

// Reads one of the heuristics' engine configs.
absl::StatusOr<Choice> ReadChoice(const Api& api, Descriptor config) {
  Descriptors descriptors(api);
  Choice choice;
  ASSIGN_OR_RETURN(const Descriptor engine, descriptors.Child(config, CUDNN_ATTR_ENGINECFG_ENGINE,
                                                              CUDNN_BACKEND_ENGINE_DESCRIPTOR));
  ASSIGN_OR_RETURN(choice.engine, descriptors.One<int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  ASSIGN_OR_RETURN(const std::vector<Descriptor> knobs,
                   descriptors.Children(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs));
  for (const Descriptor knob : knobs) {
    ASSIGN_OR_RETURN(const auto type, descriptors.One<cudnnBackendKnobType_t>(
                                          knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE));
    ASSIGN_OR_RETURN(choice.knobs[type],
                     descriptors.One<int64_t>(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return choice;
}

// A cuDNN handle has one stream, so its users take turns.
struct Handle {
  absl::Status SetStream(Stream stream) const {
    return api.Check(api.cudnnSetStream(raw, static_cast<cudaStream_t>(stream)), "cudnnSetStream");
  }

  const Api& api;
  const CudaDriver& driver;
  CUcontext context;
  cudnnHandle_t raw;
  mutable absl::Mutex mutex = {};
};

absl::StatusOr<Descriptor> MakeGraph(const Handle& handle, const Call& call,
                                     Descriptors& descriptors) {
  // The stream of the last launch may be gone.
  RETURN_IF_ERROR(handle.SetStream(nullptr));
  ASSIGN_OR_RETURN(const Descriptor operation, call.MakeOperation(descriptors));
  return descriptors.Make(
      CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operation}, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle.raw}});
}

// Refuses an engine whose numerics the call does not allow.
absl::StatusOr<Descriptor> MakeEngine(const Call& call, Descriptor graph, int64_t index,
                                      Descriptors& descriptors) {
  ASSIGN_OR_RETURN(
      const Descriptor engine,
      descriptors.Make(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph},
                                                         {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index}}));
  ASSIGN_OR_RETURN(const auto notes,
                   descriptors.List<cudnnBackendNumericalNote_t>(
                       engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  if (call.Allows(notes)) return engine;
  return absl::FailedPreconditionError(
      absl::StrCat("the problem does not allow the numerics of cuDNN's engine ", index));
}

struct ExecutionPlan {
  Descriptor descriptor;
  int64_t workspace_bytes = 0;
};

absl::StatusOr<ExecutionPlan> MakePlan(const Handle& handle, Descriptor engine,
                                       const Choice& choice, Descriptors& descriptors) {
  std::vector<Descriptor> knobs;
  for (const auto& [type, value] : choice.knobs) {
    ASSIGN_OR_RETURN(knobs.emplace_back(),
                     descriptors.Make(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                                      {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                        static_cast<cudnnBackendKnobType_t>(type)},
                                       {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value}}));
  }
  ASSIGN_OR_RETURN(const Descriptor config,
                   descriptors.Make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                    {{CUDNN_ATTR_ENGINECFG_ENGINE, engine},
                                     {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs}}));
  ExecutionPlan plan;
  ASSIGN_OR_RETURN(plan.descriptor,
                   descriptors.Make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                                    {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config},
                                     {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle.raw}}));
  ASSIGN_OR_RETURN(
      plan.workspace_bytes,
      descriptors.One<int64_t>(plan.descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
  return plan;
}

// An execution plan with all that it was made from.
class BuiltPlan {
 public:
  explicit BuiltPlan(const Handle& handle)
      : handle_(handle), descriptors_(std::make_unique<Descriptors>(handle.api)) {}
  BuiltPlan(const BuiltPlan&) = delete;
  BuiltPlan& operator=(const BuiltPlan&) = delete;

  // A plan may own modules.
  ~BuiltPlan() {
    const ContextScope scope(handle_.driver, handle_.context);
    descriptors_.reset();
  }

  absl::Status Build(const Call& call, const Choice& choice) {
    ASSIGN_OR_RETURN(const Descriptor graph, MakeGraph(handle_, call, *descriptors_));
    ASSIGN_OR_RETURN(const Descriptor engine,
                     MakeEngine(call, graph, choice.engine, *descriptors_));
    ASSIGN_OR_RETURN(plan_, MakePlan(handle_, engine, choice, *descriptors_));
    return absl::OkStatus();
  }

  const ExecutionPlan& plan() const { return plan_; }

 private:
  const Handle& handle_;
  std::unique_ptr<Descriptors> descriptors_;
  ExecutionPlan plan_;
};

// Keeps the last plans that were built, since a search loads each of its candidates again for the
// final, and building may mean compiling. Its user holds the handle's lock.
class RecentPlans {
 public:
  explicit RecentPlans(const Handle& handle) : handle_(handle) {}

  absl::StatusOr<std::shared_ptr<const BuiltPlan>> Get(const Call& call, const Choice& choice) {
    constexpr size_t kMostPlans = 64;
    Key key = {call.OperationKey(), choice};
    const auto found = std::ranges::find(plans_, key, &Entry::first);
    if (found != plans_.end()) return found->second;
    auto built = std::make_shared<BuiltPlan>(handle_);
    RETURN_IF_ERROR(built->Build(call, choice));
    if (plans_.size() == kMostPlans) plans_.pop_front();
    return plans_.emplace_back(std::move(key), std::move(built)).second;
  }

  void Clear() { plans_.clear(); }

 private:
  using Key = std::pair<std::string, Choice>;
  using Entry = std::pair<Key, std::shared_ptr<const BuiltPlan>>;

  const Handle& handle_;
  std::deque<Entry> plans_;
};

class LoadedCall final : public LoadedStep {
 public:
  LoadedCall(const Handle& handle, Call call, std::shared_ptr<const BuiltPlan> built)
      : handle_(handle), call_(std::move(call)), built_(std::move(built)) {}

  absl::Status Launch(const LaunchArguments& arguments) const override {
    Resolver resolver(arguments);
    std::vector<void*> pointers;
    for (const v1::CudnnCall::Operand* tensor : call_.Tensors()) {
      pointers.push_back(resolver.Pointer(tensor->address()));
    }
    float scale = call_.is_attention() ? resolver.Scalar(0) : 0;
    if (call_.is_attention()) pointers.push_back(&scale);
    std::vector<int64_t> ids(pointers.size());
    std::iota(ids.begin(), ids.end(), kFirstId);
    void* const workspace = resolver.Pointer(call_.workspace());
    RETURN_IF_ERROR(resolver.status());
    const ContextScope scope(handle_.driver, handle_.context);
    Descriptors descriptors(handle_.api);
    ASSIGN_OR_RETURN(const Descriptor pack,
                     descriptors.Make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                                      {{CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers},
                                       {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
                                       {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace}}));
    const absl::MutexLock lock(handle_.mutex);
    RETURN_IF_ERROR(handle_.SetStream(arguments.stream));
    return handle_.api.Check(
        handle_.api.cudnnBackendExecute(handle_.raw, built_->plan().descriptor.raw, pack.raw),
        "cudnnBackendExecute");
  }

 private:
  const Handle& handle_;
  Call call_;
  std::shared_ptr<const BuiltPlan> built_;
};

// Engines that took longer than the whole allowance to compile, by kind of call and index.
using SlowEngines = std::set<std::pair<int, int64_t>>;

// Collects the heuristics' engines that suit one call. Each is built as a plan's step would be, so
// what is suggested can be loaded.
class Survey {
 public:
  Survey(const Handle& handle, const Call& call, RecentPlans& plans, SlowEngines& slow_engines)
      : handle_(handle),
        call_(call),
        plans_(plans),
        slow_engines_(slow_engines),
        descriptors_(handle.api) {}

  absl::StatusOr<std::vector<LibrarySettings>> Run() {
    ASSIGN_OR_RETURN(graph_, MakeGraph(handle_, call_, descriptors_));
    for (const auto& [mode, enough] : kHeuristics) {
      // Every engine of attention is compiled for its problem, so only the default is tried.
      first_refusal_.Update(ReadList(mode, call_.is_attention() ? 1 : enough));
    }
    if (!suggestions_.empty()) return suggestions_;
    return absl::InternalError(absl::StrCat("no engine fits: ", first_refusal_.ok()
                                                                    ? "the heuristics list none"
                                                                    : first_refusal_.message()));
  }

 private:
  absl::Status ReadList(cudnnBackendHeurMode_t mode, size_t enough) {
    if (suggestions_.size() >= enough) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Descriptor heuristics,
                     descriptors_.Make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                       {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_},
                                        {CUDNN_ATTR_ENGINEHEUR_MODE, mode}}));
    ASSIGN_OR_RETURN(const int64_t count,
                     descriptors_.Count(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS));
    ASSIGN_OR_RETURN(const std::vector<Descriptor> configs,
                     descriptors_.Children(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                           CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count));
    for (size_t i = 0; i < configs.size() && suggestions_.size() < enough; ++i) {
      first_refusal_.Update(Consider(configs[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Consider(Descriptor config) {
    ASSIGN_OR_RETURN(const Choice choice, ReadChoice(handle_.api, config));
    if (std::ranges::count(seen_, choice) > 0) return absl::OkStatus();
    seen_.push_back(choice);
    Descriptors descriptors(handle_.api);
    ASSIGN_OR_RETURN(const Descriptor engine,
                     MakeEngine(call_, graph_, choice.engine, descriptors));
    ASSIGN_OR_RETURN(const auto notes,
                     descriptors.List<cudnnBackendBehaviorNote_t>(
                         engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    const bool compiles = std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
    const std::pair<int, int64_t> name = {call_.kind(), choice.engine};
    const auto too_slow = [] { return absl::InternalError("it takes too long to compile"); };
    if (compiles && (compiling_ > kCompileAllowance || slow_engines_.contains(name))) {
      return too_slow();
    }
    const absl::Time start = absl::Now();
    const auto built = plans_.Get(call_, choice);
    const absl::Duration spent = compiles ? absl::Now() - start : absl::ZeroDuration();
    compiling_ += spent;
    if (spent > kCompileAllowance && !call_.is_attention()) {
      slow_engines_.insert(name);
      return too_slow();
    }
    RETURN_IF_ERROR(built.status());
    const int64_t workspace_bytes = (*built)->plan().workspace_bytes;
    if (workspace_bytes > call_.MostWorkspaceBytes()) {
      return absl::InternalError("it needs too much workspace");
    }
    ASSIGN_OR_RETURN(suggestions_.emplace_back(), SettingsOf(choice, workspace_bytes));
    return absl::OkStatus();
  }

  const Handle& handle_;
  const Call& call_;
  RecentPlans& plans_;
  SlowEngines& slow_engines_;
  Descriptors descriptors_;
  Descriptor graph_;
  std::vector<Choice> seen_;
  std::vector<LibrarySettings> suggestions_;
  absl::Duration compiling_;
  absl::Status first_refusal_;
};

class Library final : public VendorLibrary {
 public:
  Library(const Api& api, const CudaDriver& driver, CUcontext context, cudnnHandle_t raw)
      : handle_{api, driver, context, raw} {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  ~Library() override {
    const ContextScope scope(handle_.driver, handle_.context);
    plans_.Clear();
    handle_.SetStream(nullptr).IgnoreError();
    handle_.api.cudnnDestroy(handle_.raw);
  }

  absl::StatusOr<std::unique_ptr<LoadedStep>> Load(const v1::Step& step) const override {
    Call call(step);
    ASSIGN_OR_RETURN(const Choice choice, ChoiceOf(call.settings()));
    const absl::MutexLock lock(handle_.mutex);
    ASSIGN_OR_RETURN(std::shared_ptr<const BuiltPlan> built, plans_.Get(call, choice));
    const auto kib = call.settings().find(kWorkspaceKib);
    if (CeilDiv(built->plan().workspace_bytes, 1024) >
        (kib == call.settings().end() ? 0 : kib->second)) {
      return absl::FailedPreconditionError(
          absl::StrCat("this cuDNN's engine ", choice.engine,
                       " needs more workspace than the plan has; tune with this version"));
    }
    return std::make_unique<LoadedCall>(handle_, std::move(call), std::move(built));
  }

  absl::StatusOr<std::vector<LibrarySettings>> Suggest(
      const v1::Step& step, const LaunchArguments& /*arguments*/) const override {
    const absl::MutexLock lock(handle_.mutex);
    auto suggestions = Survey(handle_, Call(step), plans_, slow_engines_).Run();
    // A search goes on without a library that suggests nothing, so the reason would be lost.
    LOG_IF(WARNING, !suggestions.ok()) << "cuDNN: " << suggestions.status().message();
    return suggestions;
  }

 private:
  Handle handle_;
  mutable RecentPlans plans_ ABSL_GUARDED_BY(handle_.mutex){handle_};
  mutable SlowEngines slow_engines_ ABSL_GUARDED_BY(handle_.mutex);
};

}  // namespace
}  // namespace cudnn

absl::StatusOr<int64_t> CudnnVersion() {
  ASSIGN_OR_RETURN(const cudnn::Api* const api, cudnn::Api::Get());
  return api->cudnnGetVersion();
}

absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCudnn(const CudaDriver& driver,
                                                         CUcontext context) {
  ASSIGN_OR_RETURN(const cudnn::Api* const api, cudnn::Api::Get());
  cudnnHandle_t raw = nullptr;
  RETURN_IF_ERROR(api->Check(api->cudnnCreate(&raw), "cudnnCreate"));
  return std::make_unique<cudnn::Library>(*api, driver, context, raw);
}

}  // namespace tilesmith
