cc_library(
    name = "cudnn",
    srcs = ["family.cc"],
    hdrs = ["family.h"],
    visibility = ["//kernels:__pkg__"],
    deps = ["//kernels/family"],
)
