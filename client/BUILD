package(default_visibility = ["//visibility:public"])

cc_library(
    name = "client",
    srcs = [
        "client.cc",
        "kernel.cc",
    ],
    hdrs = [
        "client.h",
        "kernel.h",
    ],
    deps = [
        "//kernels/problem",
        "//kernels/runtime",
        "//proto:estimation_service",
        "//proto:status",
        "//proto:tuning_service",
        "@conda//:absl",
        "@conda//:grpc++",
    ],
)
