cc_library(
    name = "family",
    srcs = [
        "family.cc",
        "plan_builder.cc",
    ],
    hdrs = [
        "family.h",
        "parameters.h",
        "plan_builder.h",
    ],
    visibility = [
        "//bench:__subpackages__",
        "//kernels:__subpackages__",
        "//tuner:__subpackages__",
    ],
    deps = [
        "//kernels/problem",
        "//kernels/runtime",
        "//kernels/runtime:compiler",
        "//proto:measurement",
        "//proto:status",
    ],
)
