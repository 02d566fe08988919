load("//bazel:embed.bzl", "cc_embed")

cc_embed(
    name = "weights",
    srcs = ["weights.txt"],
    function = "HopperCorrection",
)

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["shape.h"],
    visibility = ["//kernels:__pkg__"],
)

cc_library(
    name = "hopper",
    srcs = [
        "choice.cc",
        "family.cc",
        "model.cc",
        "plan.cc",
        "plan.h",
        "space.cc",
        "space.h",
    ],
    hdrs = [
        "choice.h",
        "family.h",
        "model.h",
        "shape.h",
    ],
    visibility = [
        "//bench:__pkg__",
        "//kernels:__pkg__",
        "//kernels/gemm/portable:__pkg__",
        "//tuner/search:__pkg__",
    ],
    deps = [
        ":weights",
        "//kernels/family:correction",
        "//kernels/gemm",
    ],
)
