package(default_visibility = [
    "//bench:__subpackages__",
    "//server:__subpackages__",
])

cc_library(
    name = "storage",
    srcs = [
        "database_file.cc",
        "dictionary.cc",
        "encoding.cc",
        "reader.cc",
        "schema.cc",
        "sqlite.cc",
        "store.cc",
    ],
    hdrs = [
        "database_file.h",
        "dictionary.h",
        "encoding.h",
        "reader.h",
        "records.h",
        "schema.h",
        "sqlite.h",
        "store.h",
    ],
    deps = [
        "//proto:admin_service",
        "//proto:bytes",
        "//proto:identity",
        "//proto:job",
        "//proto:measurement",
        "//proto:plan",
        "//proto:problem",
        "//proto:status",
        "//proto:target",
        "@conda//:absl",
        "@conda//:protobuf",
        "@conda//:sqlite",
    ],
)

cc_library(
    name = "scratch_directory",
    testonly = True,
    hdrs = ["scratch_directory.h"],
    visibility = ["//visibility:public"],
    deps = ["@conda//:absl"],
)

cc_test(
    name = "storage_test",
    size = "small",
    srcs = ["storage_test.cc"],
    deps = [
        ":scratch_directory",
        ":storage",
        "//proto:identity",
        "@conda//:absl",
        "@conda//:gtest_main",
    ],
)
