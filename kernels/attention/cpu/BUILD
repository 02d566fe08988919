load("//bazel:embed.bzl", "cpu_kernel")

cpu_kernel(
    name = "kernel",
    src = "attention.cc",
    hdrs = [
        "//kernels/attention:sequence.h",
        "//kernels/device:elements.h",
    ],
    function = "CpuAttentionKernel",
)

cc_library(
    name = "cpu",
    srcs = ["family.cc"],
    hdrs = ["family.h"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":kernel",
        "//kernels/attention",
    ],
)
