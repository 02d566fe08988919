package(default_visibility = ["//kernels:__subpackages__"])

exports_files(["epilogue.h"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["epilogue.h"],
)

cc_library(
    name = "gemm",
    srcs = [
        "epilogue.h",
        "inputs.cc",
        "output.cc",
    ],
    hdrs = [
        "inputs.h",
        "output.h",
    ],
    deps = [
        "//kernels/device:elements",
        "//kernels/family",
    ],
)
