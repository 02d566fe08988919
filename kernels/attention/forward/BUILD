package(default_visibility = ["//kernels:__pkg__"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["shape.h"],
)

cc_library(
    name = "forward",
    srcs = [
        "family.cc",
        "shape.h",
        "tiling.cc",
        "tiling.h",
    ],
    hdrs = ["family.h"],
    deps = ["//kernels/attention"],
)
