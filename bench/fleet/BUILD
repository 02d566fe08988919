cc_binary(
    name = "fleet",
    testonly = True,
    srcs = [
        "kills.cc",
        "lookups.cc",
        "main.cc",
        "rig.h",
    ],
    data = ["//client/cli:tilesmith"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//client",
        "//server",
        "//server:core",
        "//storage",
        "//storage:scratch_directory",
        "//tests:process",
        "//tuner/worker",
        "//tuner/worker:fake_tuner",
        "@conda//:absl",
        "@conda//:grpc++",
    ],
)
