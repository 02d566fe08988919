cc_binary(
    name = "gemm_example",
    srcs = ["gemm_example.cc"],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//client",
        "//kernels/runtime",
        "//proto:identity",
        "//proto:status",
    ],
)

cc_binary(
    name = "pack_example",
    srcs = ["pack_example.c"],
    visibility = ["//tests:__pkg__"],
    deps = ["//client/c"],
)
