package(default_visibility = [
    "//kernels:__subpackages__",
    "//tuner:__subpackages__",
])

exports_files(["elements.h"])

filegroup(
    name = "sources",
    srcs = glob(["*.cuh"]) + ["elements.h"],
)

cc_library(
    name = "elements",
    hdrs = ["elements.h"],
)
