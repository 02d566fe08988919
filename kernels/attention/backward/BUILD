package(default_visibility = ["//kernels:__pkg__"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["shape.h"],
)

cc_library(
    name = "backward",
    srcs = [
        "choice.cc",
        "choice.h",
        "family.cc",
        "model.cc",
        "model.h",
        "plan.cc",
        "plan.h",
        "shape.h",
    ],
    hdrs = ["family.h"],
    deps = ["//kernels/attention"],
)
