package(default_visibility = ["//kernels:__pkg__"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.cu",
        "*.cuh",
    ]) + ["shape.h"],
)

cc_library(
    name = "backward",
    srcs = [
        "choice.cc",
        "family.cc",
        "model.cc",
        "model.h",
        "plan.cc",
        "plan.h",
    ],
    hdrs = [
        "choice.h",
        "family.h",
        "shape.h",
    ],
    deps = ["//kernels/attention"],
)

cc_test(
    name = "family_test",
    size = "small",
    srcs = ["family_test.cc"],
    deps = [
        ":backward",
        "//proto:identity",
        "@conda//:gtest_main",
    ],
)
