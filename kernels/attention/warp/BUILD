filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["shape.h"],
    visibility = ["//kernels:__pkg__"],
)

cc_library(
    name = "warp",
    srcs = [
        "choice.cc",
        "choice.h",
        "family.cc",
        "model.cc",
        "model.h",
        "shape.h",
    ],
    hdrs = ["family.h"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        "//kernels/attention",
        "//kernels/gemm",
    ],
)

cc_test(
    name = "family_test",
    size = "small",
    srcs = ["family_test.cc"],
    deps = [
        ":warp",
        "//proto:identity",
        "@conda//:gtest_main",
        "@conda//:protobuf",
    ],
)
