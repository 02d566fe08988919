package(default_visibility = ["//visibility:public"])

cc_library(
    name = "problem",
    srcs = [
        "data_type.cc",
        "expression.cc",
        "gemm_rules.cc",
        "gemm_view.cc",
        "operation.h",
        "problem.cc",
        "targets.cc",
    ],
    hdrs = [
        "data_type.h",
        "expression.h",
        "gemm_view.h",
        "problem.h",
        "targets.h",
        "tensor.h",
    ],
    deps = [
        "//proto:plan",
        "//proto:problem",
        "//proto:status",
        "//proto:target",
        "@conda//:absl",
        "@conda//:crypto",
    ],
)
