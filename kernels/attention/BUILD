package(default_visibility = ["//kernels:__subpackages__"])

exports_files(["sequence.h"])

filegroup(
    name = "sources",
    srcs = glob(
        ["*.cuh"],
        allow_empty = True,
    ) + ["sequence.h"],
)

cc_library(
    name = "attention",
    srcs = ["arguments.cc"],
    hdrs = [
        "arguments.h",
        "sequence.h",
    ],
    deps = [
        "//kernels/device:elements",
        "//kernels/family",
    ],
)
