cc_library(
    name = "cost",
    srcs = ["prediction.cc"],
    hdrs = ["prediction.h"],
    visibility = [
        "//bench:__subpackages__",
        "//server:__subpackages__",
        "//tuner:__subpackages__",
    ],
    deps = [
        "//kernels:families",
        "//proto:answer",
    ],
)
