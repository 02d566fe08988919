#include "kernels/runtime/cublaslt.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "kernels/runtime/arguments.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

#define TILESMITH_CUBLASLT_FUNCTIONS(X)    \
  X(cublasLtCreate)                        \
  X(cublasLtDestroy)                       \
  X(cublasLtGetStatusString)               \
  X(cublasLtGetVersion)                    \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulAlgoConfigGetAttribute)  \
  X(cublasLtMatmulAlgoConfigSetAttribute)  \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulAlgoInit)                \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)

struct Api {
  absl::Status Check(cublasStatus_t result) const {
    if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return {result == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                                 : absl::StatusCode::kInternal,
            absl::StrCat("cuBLASLt: ", cublasLtGetStatusString(result))};
  }

  TILESMITH_CUBLASLT_FUNCTIONS(TILESMITH_DECLARE_FUNCTION)
};

const absl::StatusOr<Api>& LoadedApi() {
  static const absl::NoDestructor<absl::StatusOr<Api>> loaded([]() -> absl::StatusOr<Api> {
    ASSIGN_OR_RETURN(SharedLibrary library, OpenToolkitLibrary("cublasLt"));
    Api api;
    TILESMITH_CUBLASLT_FUNCTIONS(TILESMITH_BIND_FUNCTION)
    RETURN_IF_ERROR(library.status());
    return api;
  }());
  return *loaded;
}

struct Setting {
  const char* name;
  cublasLtMatmulAlgoConfigAttributes_t attribute;
  // Values are little-endian, so a short one is the start of an int32.
  size_t bytes;
};

// The algorithm's number comes first: it is given when the others are reset.
constexpr std::array<Setting, 9> kSettings = {{
    {"algorithm", CUBLASLT_ALGO_CONFIG_ID, 4},
    {"tile", CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
    {"split_k", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
    {"reduction", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
    {"swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
    {"option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
    {"stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
    {"inner_shape", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
    {"cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2},
}};
static_assert(std::endian::native == std::endian::little);

constexpr int kMostSuggestions = 8;

cudaDataType_t CudaType(v1::DataType type) {
  switch (type) {
    case v1::FP16:
      return CUDA_R_16F;
    case v1::BF16:
      return CUDA_R_16BF;
    case v1::INT8:
      return CUDA_R_8I;
    case v1::INT32:
      return CUDA_R_32I;
    case v1::FP8_E4M3:
      return CUDA_R_8F_E4M3;
    case v1::FP8_E5M2:
      return CUDA_R_8F_E5M2;
    default:
      return CUDA_R_32F;
  }
}

cudaDataType_t ScalarType(const v1::CublasLtCall& call) {
  return call.compute_type() == CUBLAS_COMPUTE_32I ? CUDA_R_32I : CUDA_R_32F;
}

// cuBLASLt's description of one launch. It lives on the stack and owns nothing.
class Descriptors {
 public:
  Descriptors(const Api& api, const v1::CublasLtCall& call, Resolver& resolver) : api_(api) {
    Note(api.cublasLtMatmulDescInit_internal(&operation, sizeof(operation),
                                             static_cast<cublasComputeType_t>(call.compute_type()),
                                             ScalarType(call)));
    Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, call.a().transpose() ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, call.b().transpose() ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set<int32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, call.epilogue());
    Set<int8_t>(CUBLASLT_MATMUL_DESC_FAST_ACCUM, call.fast_accumulation() ? 1 : 0);
    Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, resolver.Pointer(call.bias()));
    Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, resolver.Pointer(call.a().scale()));
    Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, resolver.Pointer(call.b().scale()));
    Set<int32_t>(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, call.a().scale_mode());
    Set<int32_t>(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, call.b().scale_mode());
    const int32_t batch = resolver.Integer32(call.batch());
    for (const auto& [layout, operand] :
         {std::pair{&a, &call.a()}, {&b, &call.b()}, {&d, &call.d()}}) {
      Note(api.cublasLtMatrixLayoutInit_internal(
          layout, sizeof(*layout), CudaType(operand->dtype()), resolver.Integer(operand->rows()),
          resolver.Integer(operand->columns()), resolver.Integer(operand->leading_stride())));
      if (batch == 1) continue;
      const int64_t stride = resolver.Integer(operand->batch_stride());
      Note(api.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                                sizeof(batch)));
      Note(api.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &stride, sizeof(stride)));
    }
  }

  void Note(cublasStatus_t result) { status.Update(api_.Check(result)); }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{};
  cublasLtMatrixLayoutOpaque_t b{};
  cublasLtMatrixLayoutOpaque_t d{};
  absl::Status status;

 private:
  // Zero is each attribute's default, and older versions do not know them all.
  template <typename Value>
  void Set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    if (value == Value{}) return;
    Note(api_.cublasLtMatmulDescSetAttribute(&operation, attribute,
                                             static_cast<const void*>(&value), sizeof(value)));
  }

  const Api& api_;
};

struct Handle {
  const Api& api;
  const CudaDriver& driver;
  CUcontext context;
  cublasLtHandle_t lt;
};

class Matmul final : public LoadedStep {
 public:
  Matmul(const Handle& handle, v1::CublasLtCall call, const cublasLtMatmulAlgo_t& algorithm)
      : handle_(handle), call_(std::move(call)), algorithm_(algorithm) {}

  absl::Status Launch(const LaunchArguments& arguments) const override {
    const ContextScope scope(handle_.driver, handle_.context);
    Resolver resolver(arguments);
    Descriptors descriptors(handle_.api, call_, resolver);
    const void* const a = resolver.Pointer(call_.a().address());
    const void* const b = resolver.Pointer(call_.b().address());
    const void* const c = resolver.Pointer(call_.c());
    void* const d = resolver.Pointer(call_.d().address());
    void* const workspace = resolver.Pointer(call_.workspace());
    float alpha = call_.alpha_beta() ? resolver.Scalar(0) : 1;
    float beta = call_.alpha_beta() ? resolver.Scalar(1) : 1;
    if (c == nullptr) beta = 0;
    if (ScalarType(call_) == CUDA_R_32I) {
      alpha = std::bit_cast<float>(static_cast<int32_t>(alpha));
      beta = std::bit_cast<float>(static_cast<int32_t>(beta));
    }
    RETURN_IF_ERROR(resolver.status());
    RETURN_IF_ERROR(descriptors.status);
    return handle_.api.Check(handle_.api.cublasLtMatmul(
        handle_.lt, &descriptors.operation, &alpha, a, &descriptors.a, b, &descriptors.b, &beta,
        c != nullptr ? c : d, &descriptors.d, d, &descriptors.d, &algorithm_, workspace,
        call_.workspace_bytes(), static_cast<cudaStream_t>(arguments.stream)));
  }

 private:
  const Handle& handle_;
  v1::CublasLtCall call_;
  cublasLtMatmulAlgo_t algorithm_;
};

class CublasLt final : public VendorLibrary {
 public:
  explicit CublasLt(const Handle& handle) : handle_(handle) {}
  CublasLt(const CublasLt&) = delete;
  CublasLt& operator=(const CublasLt&) = delete;
  ~CublasLt() override {
    const ContextScope scope(handle_.driver, handle_.context);
    handle_.api.cublasLtDestroy(handle_.lt);
  }

  absl::StatusOr<std::unique_ptr<LoadedStep>> Load(const v1::Step& step) const override {
    const Api& api = handle_.api;
    const v1::CublasLtCall& call = step.cublaslt();
    cublasLtMatmulAlgo_t algorithm{};
    for (const Setting& setting : kSettings) {
      const auto found = call.algorithm().find(setting.name);
      if (found == call.algorithm().end()) {
        return absl::InvalidArgumentError(absl::StrCat("a cuBLASLt call lacks its ", setting.name));
      }
      const cudaDataType_t output = CudaType(call.d().dtype());
      RETURN_IF_ERROR(
          api.Check(setting.attribute == CUBLASLT_ALGO_CONFIG_ID
                        ? api.cublasLtMatmulAlgoInit(
                              handle_.lt, static_cast<cublasComputeType_t>(call.compute_type()),
                              ScalarType(call), CudaType(call.a().dtype()),
                              CudaType(call.b().dtype()), output, output, found->second, &algorithm)
                        : api.cublasLtMatmulAlgoConfigSetAttribute(&algorithm, setting.attribute,
                                                                   &found->second, setting.bytes)));
    }
    return std::make_unique<Matmul>(handle_, call, algorithm);
  }

  absl::StatusOr<std::vector<LibrarySettings>> Suggest(
      const v1::Step& step, const LaunchArguments& arguments) const override {
    const Api& api = handle_.api;
    const v1::CublasLtCall& call = step.cublaslt();
    Resolver resolver(arguments);
    Descriptors descriptors(api, call, resolver);
    cublasLtMatmulPreferenceOpaque_t preference{};
    descriptors.Note(api.cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      descriptors.Note(
          api.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, call.workspace_bytes());
    // The other schemes round partial sums to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, call.a().alignment_bytes());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, call.b().alignment_bytes());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, call.d().alignment_bytes());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, call.d().alignment_bytes());
    RETURN_IF_ERROR(resolver.status());
    RETURN_IF_ERROR(descriptors.status);

    std::array<cublasLtMatmulHeuristicResult_t, kMostSuggestions> results{};
    int count = 0;
    RETURN_IF_ERROR(api.Check(api.cublasLtMatmulAlgoGetHeuristic(
        handle_.lt, &descriptors.operation, &descriptors.a, &descriptors.b, &descriptors.d,
        &descriptors.d, &preference, results.size(), results.data(), &count)));
    std::vector<LibrarySettings> suggestions(count);
    for (int i = 0; i < count; ++i) {
      for (const Setting& setting : kSettings) {
        RETURN_IF_ERROR(api.Check(api.cublasLtMatmulAlgoConfigGetAttribute(
            &results[i].algo, setting.attribute, &suggestions[i][setting.name], setting.bytes,
            nullptr)));
      }
    }
    return suggestions;
  }

 private:
  Handle handle_;
};

}  // namespace

absl::StatusOr<int64_t> CublasLtVersion() {
  RETURN_IF_ERROR(LoadedApi().status());
  return LoadedApi()->cublasLtGetVersion();
}

absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCublasLt(const CudaDriver& driver,
                                                            CUcontext context) {
  RETURN_IF_ERROR(LoadedApi().status());
  const Api& api = *LoadedApi();
  cublasLtHandle_t lt = nullptr;
  RETURN_IF_ERROR(api.Check(api.cublasLtCreate(&lt)));
  return std::make_unique<CublasLt>(Handle{api, driver, context, lt});
}

}  // namespace tilesmith
