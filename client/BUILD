package(default_visibility = ["//visibility:public"])

cc_library(
    name = "client",
    srcs = [
        "answer_cache.cc",
        "client.cc",
    ],
    hdrs = [
        "answer_cache.h",
        "client.h",
    ],
    deps = [
        ":kernel",
        "//kernels/problem",
        "//kernels/runtime",
        "//proto:admin_service",
        "//proto:channel",
        "//proto:estimation_service",
        "//proto:status",
        "//proto:tuning_service",
        "@conda//:absl",
        "@conda//:grpc++",
    ],
)

cc_library(
    name = "kernel",
    srcs = ["kernel.cc"],
    hdrs = ["kernel.h"],
    deps = [
        "//kernels/problem",
        "//kernels/runtime",
        "//proto:answer",
        "//proto:status",
        "@conda//:absl",
    ],
)

cc_library(
    name = "pack",
    srcs = ["pack.cc"],
    hdrs = ["pack.h"],
    deps = [
        ":kernel",
        "//client/formats:files",
        "//kernels/problem",
        "//proto:bytes",
        "//proto:identity",
        "//proto:pack",
        "//proto:status",
        "@conda//:absl",
        "@conda//:protobuf",
    ],
)
