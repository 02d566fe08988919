cc_library(
    name = "formats",
    srcs = [
        "csv.cc",
        "problem_options.cc",
        "shape_file.cc",
        "text.cc",
    ],
    hdrs = [
        "csv.h",
        "problem_options.h",
        "shape_file.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//kernels/problem",
        "//proto:status",
        "//proto:tuning_service",
        "@conda//:absl",
        "@conda//:protobuf",
    ],
)

cc_test(
    name = "formats_test",
    size = "small",
    srcs = [
        "problem_options_test.cc",
        "shape_file_test.cc",
        "text_test.cc",
    ],
    env = {"RC_PARAMS": "seed=20240607 max_success=300"},
    deps = [
        ":formats",
        "//kernels/problem",
        "@conda//:gtest_main",
        "@conda//:rapidcheck",
    ],
)
