load("//bazel:embed.bzl", "cpu_kernel")

cpu_kernel(
    name = "direct_kernel",
    src = "direct.cc",
    hdrs = ["//kernels/device:elements.h"],
    function = "CpuConvKernel",
)

cc_library(
    name = "conv",
    srcs = [
        "cpu_family.cc",
        "cudnn_family.cc",
        "pointwise_family.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":direct_kernel",
        "//kernels/family",
    ],
)
