load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

package(default_visibility = ["//visibility:public"])

exports_files(["bin/protoc", "bin/grpc_cpp_plugin"])

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = ["-isystem", "%{prefix}/include", "-isystem", "%{prefix}/targets/x86_64-linux/include", "-DNDEBUG", "-DNDEBUG_SANITIZER", "-Wall", "-Werror=unused-result", "-Wno-sign-compare", "-fno-omit-frame-pointer"],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = ["%{prefix}"],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = ["-L%{prefix}/lib", "-Wl,-rpath,%{prefix}/lib", "-Wl,--as-needed", "-pthread"],
    link_libs = ["-lstdc++", "-lm"],
    opt_compile_flags = ["-O2", "-ffunction-sections", "-fdata-sections"],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {t: "%{tool}" + t for t in ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]} | {"llvm-cov": "/bin/false"},
    toolchain_identifier = "conda-gcc",
)

filegroup(name = "empty")

cc_toolchain(
    name = "cc",
    all_files = ":empty",
    compiler_files = ":empty",
    dwp_files = ":empty",
    linker_files = ":empty",
    objcopy_files = ":empty",
    strip_files = ":empty",
    supports_param_files = True,
    toolchain_config = ":config",
)

toolchain(name = "toolchain", toolchain = ":cc", toolchain_type = "@bazel_tools//tools/cpp:toolchain_type")

%{libs}
