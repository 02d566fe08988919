#include "kernels/runtime/cudnn.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "kernels/problem/data_type.h"
#include "kernels/problem/expression.h"
#include "kernels/runtime/arguments.h"
#include "kernels/runtime/cudnn_backend.h"

namespace tilesmith {
namespace cudnn {
namespace {

// The names of a call's settings.
constexpr const char* kEngine = "engine";
constexpr const char* kKnobPrefix = "knob_";
constexpr const char* kWorkspaceKib = "workspace_kib";

// More than any engine has, and fewer than the types of knob that any cuDNN 9 knows.
constexpr int kMostKnobs = 32;

// The ids of x, w and y.
constexpr std::array<int64_t, 3> kTensorIds = {'x', 'w', 'y'};

// Each of cuDNN's lists is read until there are this many suggestions in all. PyTorch's benchmark
// mode times the first ten engines that the first two lists give.
constexpr std::array<std::pair<cudnnBackendHeurMode_t, size_t>, 3> kHeuristics = {
    {{CUDNN_HEUR_MODE_A, 20}, {CUDNN_HEUR_MODE_FALLBACK, 12}, {CUDNN_HEUR_MODE_B, 28}}};

// What the engines that are compiled at run time may take to build, together, for one problem.
constexpr absl::Duration kCompileAllowance = absl::Seconds(1);

// The operation of one pass, and its names for the parts that all passes have.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t x, w, y, convolution, alpha, beta;
};

// By v1::Convolution::Pass.
constexpr std::array<PassNames, 3> kPasses = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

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

bool Allows(const v1::CudnnCall& call, absl::Span<const cudnnBackendNumericalNote_t> notes) {
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(notes, note) > 0;
  };
  const bool fp32 = call.dtype() == v1::FP32;
  const bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // A transform magnifies rounding errors, which leaves enough bits only of whole fp32 values, and
  // only with small tiles.
  const bool transforms = has(CUDNN_NUMERICAL_NOTE_FFT) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
  if (transforms && (!fp32 || tensor_cores || has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13))) {
    return false;
  }
  if (fp32 && tensor_cores && !call.numerics().allow_tf32()) return false;
  if (has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !call.numerics().allow_nondeterminism()) {
    return false;
  }
  return !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
}

// Engines that change the layout copy every tensor, with its channels padded.
int64_t MostWorkspaceBytes(const v1::CudnnCall& call) {
  int64_t elements = 0;
  for (const v1::CudnnCall::Operand* tensor : {&call.x(), &call.w(), &call.y()}) {
    elements += tensor->extents(0) * tensor->strides(0);
  }
  return (int64_t{1} << 30) + 4 * elements * ElementBytes(call.dtype());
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

absl::StatusOr<Descriptor> MakeTensor(const v1::CudnnCall::Operand& tensor, v1::DataType dtype,
                                      int64_t id, Descriptors& descriptors) {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  if (Is16Bit(dtype)) type = dtype == v1::FP16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return descriptors.Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                          {{CUDNN_ATTR_TENSOR_DATA_TYPE, type},
                           {CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.extents()},
                           {CUDNN_ATTR_TENSOR_STRIDES, tensor.strides()},
                           {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                           {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16}}});
}

// cuDNN works out the groups from the channels of x and w.
absl::StatusOr<Descriptor> MakeGraph(const Handle& handle, const v1::CudnnCall& call,
                                     Descriptors& descriptors) {
  if (!v1::Convolution::Pass_IsValid(call.pass()) ||
      (call.dtype() != v1::FP32 && !Is16Bit(call.dtype()))) {
    return absl::InvalidArgumentError(
        "a cuDNN call has an unknown pass or type; upgrade Tilesmith");
  }
  // The stream of the last launch may be gone.
  RETURN_IF_ERROR(handle.SetStream(nullptr));
  ASSIGN_OR_RETURN(const auto x, MakeTensor(call.x(), call.dtype(), kTensorIds[0], descriptors));
  ASSIGN_OR_RETURN(const auto w, MakeTensor(call.w(), call.dtype(), kTensorIds[1], descriptors));
  ASSIGN_OR_RETURN(const auto y, MakeTensor(call.y(), call.dtype(), kTensorIds[2], descriptors));
  ASSIGN_OR_RETURN(
      const Descriptor convolution,
      descriptors.Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                       {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
                        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
                        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{call.stride_size()}},
                        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call.padding()},
                        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call.padding()},
                        {CUDNN_ATTR_CONVOLUTION_DILATIONS, call.dilation()},
                        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.stride()}}));
  const PassNames& names = kPasses[call.pass()];
  ASSIGN_OR_RETURN(const Descriptor operation,
                   descriptors.Make(names.operation, {{names.x, x},
                                                      {names.w, w},
                                                      {names.y, y},
                                                      {names.convolution, convolution},
                                                      {names.alpha, 1.0F},
                                                      {names.beta, 0.0F}}));
  return descriptors.Make(
      CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operation}, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle.raw}});
}

// Refuses an engine whose numerics the call does not allow.
absl::StatusOr<Descriptor> MakeEngine(const v1::CudnnCall& call, Descriptor graph, int64_t index,
                                      Descriptors& descriptors) {
  ASSIGN_OR_RETURN(
      const Descriptor engine,
      descriptors.Make(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph},
                                                         {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index}}));
  ASSIGN_OR_RETURN(const auto notes,
                   descriptors.List<cudnnBackendNumericalNote_t>(
                       engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  if (Allows(call, notes)) return engine;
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

class Convolution final : public LoadedStep {
 public:
  Convolution(const Handle& handle, v1::CudnnCall call)
      : handle_(handle),
        call_(std::move(call)),
        descriptors_(std::make_unique<Descriptors>(handle.api)) {}
  Convolution(const Convolution&) = delete;
  Convolution& operator=(const Convolution&) = delete;

  // A plan may own modules.
  ~Convolution() override {
    const ContextScope scope(handle_.driver, handle_.context);
    descriptors_.reset();
  }

  absl::Status Build() {
    ASSIGN_OR_RETURN(const Choice choice, ChoiceOf(call_.settings()));
    const absl::MutexLock lock(handle_.mutex);
    ASSIGN_OR_RETURN(const Descriptor graph, MakeGraph(handle_, call_, *descriptors_));
    ASSIGN_OR_RETURN(const Descriptor engine,
                     MakeEngine(call_, graph, choice.engine, *descriptors_));
    ASSIGN_OR_RETURN(plan_, MakePlan(handle_, engine, choice, *descriptors_));
    const auto kib = call_.settings().find(kWorkspaceKib);
    if (CeilDiv(plan_.workspace_bytes, 1024) > (kib == call_.settings().end() ? 0 : kib->second)) {
      return absl::FailedPreconditionError(
          absl::StrCat("this cuDNN's engine ", choice.engine,
                       " needs more workspace than the plan has; tune with this version"));
    }
    return absl::OkStatus();
  }

  absl::Status Launch(const LaunchArguments& arguments) const override {
    Resolver resolver(arguments);
    const std::array<void*, 3> pointers = {resolver.Pointer(call_.x().address()),
                                           resolver.Pointer(call_.w().address()),
                                           resolver.Pointer(call_.y().address())};
    void* const workspace = resolver.Pointer(call_.workspace());
    RETURN_IF_ERROR(resolver.status());
    const ContextScope scope(handle_.driver, handle_.context);
    Descriptors descriptors(handle_.api);
    ASSIGN_OR_RETURN(const Descriptor pack,
                     descriptors.Make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                                      {{CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers},
                                       {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds},
                                       {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace}}));
    const absl::MutexLock lock(handle_.mutex);
    RETURN_IF_ERROR(handle_.SetStream(arguments.stream));
    return handle_.api.Check(
        handle_.api.cudnnBackendExecute(handle_.raw, plan_.descriptor.raw, pack.raw),
        "cudnnBackendExecute");
  }

 private:
  const Handle& handle_;
  v1::CudnnCall call_;
  std::unique_ptr<Descriptors> descriptors_;
  ExecutionPlan plan_;
};

// Engines that took longer than the whole allowance to compile, by pass and index.
using SlowEngines = std::set<std::pair<int, int64_t>>;

// Collects the heuristics' engines that suit one call. Each is built as a plan's step would be, so
// what is suggested can be loaded.
class Survey {
 public:
  Survey(const Handle& handle, const v1::CudnnCall& call, SlowEngines& slow_engines)
      : handle_(handle), call_(call), slow_engines_(slow_engines), descriptors_(handle.api) {}

  absl::StatusOr<std::vector<LibrarySettings>> Run() {
    ASSIGN_OR_RETURN(graph_, MakeGraph(handle_, call_, descriptors_));
    for (const auto& [mode, enough] : kHeuristics) first_refusal_.Update(ReadList(mode, enough));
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
    const std::pair<int, int64_t> name = {call_.pass(), choice.engine};
    const auto too_slow = [] { return absl::InternalError("it takes too long to compile"); };
    if (compiles && (compiling_ > kCompileAllowance || slow_engines_.contains(name))) {
      return too_slow();
    }
    const absl::Time start = absl::Now();
    const absl::StatusOr<ExecutionPlan> plan = MakePlan(handle_, engine, choice, descriptors);
    const absl::Duration spent = compiles ? absl::Now() - start : absl::ZeroDuration();
    compiling_ += spent;
    if (spent > kCompileAllowance) {
      slow_engines_.insert(name);
      return too_slow();
    }
    RETURN_IF_ERROR(plan.status());
    if (plan->workspace_bytes > MostWorkspaceBytes(call_)) {
      return absl::InternalError("it needs too much workspace");
    }
    ASSIGN_OR_RETURN(suggestions_.emplace_back(), SettingsOf(choice, plan->workspace_bytes));
    return absl::OkStatus();
  }

  const Handle& handle_;
  const v1::CudnnCall& call_;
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
    handle_.SetStream(nullptr).IgnoreError();
    handle_.api.cudnnDestroy(handle_.raw);
  }

  absl::StatusOr<std::unique_ptr<LoadedStep>> Load(const v1::Step& step) const override {
    auto convolution = std::make_unique<Convolution>(handle_, step.cudnn());
    RETURN_IF_ERROR(convolution->Build());
    return convolution;
  }

  absl::StatusOr<std::vector<LibrarySettings>> Suggest(
      const v1::Step& step, const LaunchArguments& /*arguments*/) const override {
    const absl::MutexLock lock(handle_.mutex);
    auto suggestions = Survey(handle_, step.cudnn(), slow_engines_).Run();
    // A search goes on without a library that suggests nothing, so the reason would be lost.
    LOG_IF(WARNING, !suggestions.ok()) << "cuDNN: " << suggestions.status().message();
    return suggestions;
  }

 private:
  Handle handle_;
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
