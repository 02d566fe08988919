cc_library(
    name = "cublaslt",
    srcs = ["family.cc"],
    hdrs = ["family.h"],
    visibility = ["//kernels:__pkg__"],
    deps = ["//kernels/family"],
)
