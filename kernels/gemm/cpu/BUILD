load("//bazel:embed.bzl", "cpu_kernel")

cpu_kernel(
    name = "kernel",
    src = "gemm.cc",
    hdrs = [
        "//kernels/device:elements.h",
        "//kernels/gemm:epilogue.h",
    ],
    function = "CpuGemmKernel",
)

cc_library(
    name = "cpu",
    srcs = ["family.cc"],
    hdrs = ["family.h"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":kernel",
        "//kernels/gemm",
    ],
)
