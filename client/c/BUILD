package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "libtilesmith.so",
    srcs = [
        "aoti.cc",
        "handles.h",
        "tilesmith.cc",
        "tilesmith.h",
    ],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libtilesmith.so",
        "-Wl,--no-undefined",
        # Protobuf keeps pointers into the library, so dlclose must not unmap it.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        "//client:pack",
        "//client/formats:files",
        "//kernels/runtime",
        "//kernels/triton",
        "//proto:status",
        "//proto:torch_call",
        "@conda//:absl",
    ],
)

cc_library(
    name = "c",
    srcs = ["libtilesmith.so"],
    hdrs = ["tilesmith.h"],
    # The linker seeks the library's own dependencies only below its sysroot. The loader finds them.
    linkopts = ["-Wl,--allow-shlib-undefined"],
)
