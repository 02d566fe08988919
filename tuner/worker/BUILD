cc_library(
    name = "lease_runner",
    srcs = [
        "binary_cache.cc",
        "gpu_lock.cc",
        "lease_runner.cc",
    ],
    hdrs = [
        "binary_cache.h",
        "gpu_lock.h",
        "lease_runner.h",
    ],
    deps = [
        "//kernels/problem",
        "//proto:status",
        "//proto:worker_service",
        "//tuner/search:tuner",
        "@conda//:absl",
    ],
)

cc_library(
    name = "worker",
    srcs = ["worker.cc"],
    hdrs = ["worker.h"],
    visibility = [
        "//bench:__subpackages__",
        "//client/cli:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":lease_runner",
        "//proto:channel",
        "//proto:status",
        "//proto:worker_service",
        "//tuner/search:tuner",
        "@conda//:absl",
        "@conda//:grpc++",
    ],
)

cc_library(
    name = "fake_tuner",
    testonly = True,
    hdrs = ["fake_tuner.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//proto:identity",
        "//tuner/search:tuner",
        "@conda//:absl",
    ],
)

cc_test(
    name = "lease_runner_test",
    size = "small",
    srcs = ["lease_runner_test.cc"],
    deps = [
        ":fake_tuner",
        ":lease_runner",
        "//storage:scratch_directory",
        "@conda//:gtest_main",
        "@conda//:protobuf",
    ],
)
