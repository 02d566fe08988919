#include "tuner/search/kernel_cases.h"

#include <string_view>

#include "absl/log/check.h"
#include "google/protobuf/text_format.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

struct Row {
  const char* name;
  const char* text;
};

// Those whose names start with "large" need a GPU.
constexpr Row kRows[] = {
    {"one_element", "gemm { m: 1 n: 1 k: 1 dtype: BF16 }"},
    {"nt", "gemm { m: 200 n: 328 k: 520 dtype: BF16 b { transposed: true } }"},
    {"nn", "gemm { m: 200 n: 328 k: 520 dtype: FP16 }"},
    {"tn", "gemm { m: 200 n: 328 k: 520 dtype: BF16 a { transposed: true } }"},
    {"tt",
     "gemm { m: 200 n: 328 k: 520 dtype: FP16 a { transposed: true } b { transposed: true } }"},
    {"decode", "gemm { m: 13 n: 1000 k: 2056 dtype: BF16 b { transposed: true } }"},
    {"deep", "gemm { m: 13 n: 100 k: 30000 dtype: BF16 a { transposed: true } }"},
    {"odd", "gemm { m: 131 n: 257 k: 1067 dtype: FP16 }"},
    {"odd_pointers",
     "gemm { m: 64 n: 96 k: 128 dtype: BF16 a { alignment_bytes: 2 } b { alignment_bytes: 4 }"
     " c { alignment_bytes: 2 } }"},
    {"padded",
     "gemm { m: 70 n: 90 k: 110 batch: 3 dtype: BF16 a { leading_stride: 120 batch_stride: 9000 }"
     " b { leading_stride: 96 batch_stride: 0 } c { leading_stride: 104 } }"},
    {"transposed_output", "gemm { m: 136 n: 200 k: 72 dtype: BF16 c { transposed: true } }"},
    {"batched", "gemm { m: 72 n: 136 k: 64 batch: 150 dtype: FP16 b { transposed: true } }"},
    {"no_terms", "gemm { m: 33 n: 65 k: 0 dtype: BF16 addend: BIAS }"},
    {"bias_relu", "gemm { m: 100 n: 264 k: 320 dtype: BF16 addend: BIAS activation: RELU }"},
    {"bias_gelu", "gemm { m: 9 n: 264 k: 3200 dtype: FP16 addend: BIAS activation: GELU }"},
    {"gelu_tanh", "gemm { m: 100 n: 264 k: 64 dtype: BF16 activation: GELU_TANH }"},
    {"baddbmm_silu",
     "gemm { m: 50 n: 72 k: 200 batch: 2 dtype: BF16 addend: MATRIX alpha_beta: true"
     " activation: SILU }"},
    {"fp32_output", "gemm { m: 100 n: 130 k: 256 dtype: BF16 c { dtype: FP32 } }"},
    {"fp32", "gemm { m: 100 n: 130 k: 259 dtype: FP32 addend: BIAS }"},
    {"tf32", "gemm { m: 100 n: 132 k: 260 dtype: FP32 } numerics { allow_tf32: true }"},
    {"int8", "gemm { m: 100 n: 144 k: 1040 dtype: INT8 b { transposed: true } }"},
    {"int8_scaled",
     "gemm { m: 40 n: 130 k: 300 dtype: INT8 c { dtype: BF16 } a_scaling: PER_ROW"
     " b_scaling: PER_TENSOR }"},
    {"int8_weights",
     "gemm { m: 20 n: 264 k: 1040 dtype: BF16 b { transposed: true dtype: INT8 }"
     " b_scaling: PER_ROW }"},
    {"fp8_tensor",
     "gemm { m: 16 n: 528 k: 2064 dtype: FP8_E4M3 b { transposed: true } a_scaling: PER_TENSOR"
     " b_scaling: PER_TENSOR }"},
    {"fp8_rows_fast",
     "gemm { m: 144 n: 272 k: 1040 dtype: FP8_E5M2 b { transposed: true dtype: FP8_E4M3 }"
     " a_scaling: PER_ROW b_scaling: PER_ROW } numerics { allow_fast_accumulation: true }"},
    {"fp8_blocks",
     "gemm { m: 50 n: 400 k: 1040 dtype: FP8_E4M3 b { transposed: true } a_scaling: PER_BLOCK"
     " b_scaling: PER_BLOCK }"},
    {"fp8_blocks_deep",
     "gemm { m: 4 n: 520 k: 16384 dtype: FP8_E4M3 b { transposed: true } a_scaling: PER_BLOCK "
     "b_scaling: PER_BLOCK }"},
    {"odd_batched", "gemm { m: 19 n: 23 k: 5 batch: 70 dtype: BF16 }"},
    {"two_products", "gemm { m: 100 n: 136 k: 200 second_k: 333 dtype: BF16 }"},
    {"two_products_fp32", "gemm { m: 100 n: 136 k: 200 second_k: 100 dtype: FP32 }"},
    {"grouped", "gemm { m: 500 n: 264 k: 200 groups: 11 dtype: BF16 b { transposed: true } }"},
    {"grouped_fp32", "gemm { m: 90 n: 70 k: 50 groups: 4 dtype: FP32 }"},
    {"range_of_m",
     "gemm { n: 264 k: 1024 dtype: BF16 b { transposed: true } }"
     " range { size: 'm' min: 33 max: 64 }"},
    {"range_of_n", "gemm { m: 40 k: 128 dtype: FP16 } range { size: 'n' min: 129 max: 192 }"},
    {"range_of_k", "gemm { m: 40 n: 64 dtype: BF16 } range { size: 'k' min: 1025 max: 1536 }"},
    {"range_of_batch",
     "gemm { m: 24 n: 40 k: 56 dtype: BF16 } range { size: 'batch' min: 1 max: 8 }"},
    {"batch_invariant",
     "gemm { m: 5 n: 256 k: 4096 dtype: BF16 } numerics { batch_invariant: true }"},
    {"conv_forward",
     "conv { batch: 3 in_channels: 24 out_channels: 40 extent: [13, 11] kernel: 3 padding: 1"
     " channels_last: true dtype: BF16 }"},
    {"conv_input_gradient",
     "conv { batch: 2 in_channels: 5 out_channels: 7 extent: [14, 17] kernel: [3, 2] stride:"
     " [2, 3] padding: [1, 0] dtype: FP16 pass: INPUT_GRADIENT }"},
    {"conv_weight_gradient",
     "conv { batch: 4 in_channels: 16 out_channels: 32 extent: [15, 15] kernel: 3 dilation: 2"
     " channels_last: true dtype: BF16 pass: WEIGHT_GRADIENT }"},
    {"conv_1d_fp32",
     "conv { batch: 2 in_channels: 12 out_channels: 18 extent: 101 kernel: 5 padding: 2"
     " groups: 3 dtype: FP32 }"},
    {"conv_3d_tf32",
     "conv { batch: 2 in_channels: 8 out_channels: 12 extent: [5, 6, 7] kernel: [1, 3, 3]"
     " padding: [0, 1, 1] channels_last: true dtype: FP32 } numerics { allow_tf32: true }"},
    {"conv_transposed_depthwise",
     "conv { batch: 2 in_channels: 4 out_channels: 4 extent: [8, 8] kernel: 3 stride: 2"
     " output_padding: 1 groups: 4 transposed: true dtype: FP16 }"},
    {"conv_pointwise",
     "conv { batch: 3 in_channels: 72 out_channels: 40 extent: [6, 12] kernel: 1 dtype: BF16 }"},
    {"conv_pointwise_weight_gradient",
     "conv { batch: 3 in_channels: 48 out_channels: 80 extent: [7, 7] kernel: 1 groups: 2"
     " channels_last: true dtype: BF16 pass: WEIGHT_GRADIENT }"},
    {"large_conv_weight_gradient",
     "conv { batch: 16 in_channels: 64 out_channels: 128 extent: [56, 56] kernel: 3 padding: 1"
     " channels_last: true dtype: BF16 pass: WEIGHT_GRADIENT }"},
    {"large_nt", "gemm { m: 2100 n: 3000 k: 2056 dtype: BF16 b { transposed: true } }"},
    {"large_tn",
     "gemm { m: 2104 n: 3000 k: 1100 dtype: FP16 a { transposed: true } addend: BIAS }"},
    {"large_shallow", "gemm { m: 4000 n: 4001 k: 72 dtype: BF16 b { transposed: true } }"},
    {"large_odd_output",
     "gemm { m: 2043 n: 3003 k: 201 dtype: BF16 b { transposed: true } addend: MATRIX }"},
    {"large_odd_rows", "gemm { m: 2043 n: 520 k: 4093 dtype: BF16 }"},
    {"large_all_odd", "gemm { m: 1019 n: 1003 k: 1005 dtype: FP16 addend: BIAS }"},
    {"large_int8_weights",
     "gemm { m: 200 n: 3000 k: 2064 dtype: FP16 b { transposed: true dtype: INT8 } b_scaling: "
     "PER_ROW }"},
    {"large_mid", "gemm { m: 250 n: 1272 k: 8192 dtype: BF16 b { transposed: true } }"},
    {"large_grouped", "gemm { m: 9000 n: 1032 k: 520 groups: 20 dtype: BF16 }"},
    {"large_fp8_blocks",
     "gemm { m: 2100 n: 3008 k: 1040 dtype: FP8_E4M3 b { transposed: true } a_scaling: PER_BLOCK"
     " b_scaling: PER_BLOCK }"},
    {"large_open_range",
     "gemm { n: 1032 k: 1096 dtype: BF16 b { transposed: true } } range { size: 'm' min: 4097 }"},
    {"large_output_past_2_31", "gemm { m: 46400 n: 46400 k: 16 dtype: BF16 }"},
    {"large_offset_past_2_31",
     "gemm { m: 40 n: 24 k: 72 dtype: BF16 a { leading_stride: 60000000 } }"},
    {"large_odd_offset_past_2_31",
     "gemm { m: 40 n: 24 k: 72 dtype: BF16 a { leading_stride: 60000001 } }"},
};

}  // namespace

std::vector<KernelCase> KernelCases() {
  std::vector<KernelCase> cases;
  for (const Row& row : kRows) {
    v1::Problem problem;
    CHECK(google::protobuf::TextFormat::ParseFromString(row.text, &problem)) << row.name;
    const absl::StatusOr<v1::Problem> canonical = Canonicalize(problem);
    CHECK_OK(canonical) << row.name;
    cases.push_back({row.name, *canonical, std::string_view(row.name).starts_with("large")});
  }
  return cases;
}

}  // namespace tilesmith
