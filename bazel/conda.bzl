"""Exposes a conda prefix (compiler and libraries) as the repository @conda."""

_TRIPLE = "x86_64-conda-linux-gnu"

# target name -> (pkg-config names, extra linker flags)
_LIBS = {
    "grpc++": (["grpc++", "protobuf"], []),
    "grpc++_reflection": ([], ["-lgrpc++_reflection"]),
    "protobuf": (["protobuf"], []),
    "absl": (
        [
            "absl_check",
            "absl_flat_hash_map",
            "absl_log",
            "absl_log_initialize",
            "absl_random_random",
            "absl_statusor",
            "absl_synchronization",
            "absl_time",
        ],
        [],
    ),
    "crypto": ([], ["-lcrypto"]),
    "ssl": ([], ["-lssl", "-lcrypto"]),
    "prometheus": ([], ["-lprometheus-cpp-core"]),
    "sqlite": (["sqlite3"], []),
    "gtest_main": (["gmock_main"], []),
    "rapidcheck": ([], ["-lrapidcheck"]),
}

def _pkg_config(ctx, prefix, flag, names):
    if not names:
        return []
    r = ctx.execute(
        [prefix + "/bin/pkg-config", flag] + names,
        environment = {"PKG_CONFIG_LIBDIR": prefix + "/lib/pkgconfig", "PKG_CONFIG_PATH": ""},
    )
    if r.return_code:
        fail(r.stderr)
    return [f for f in r.stdout.strip().split(" ") if f]

def _impl(ctx):
    prefix = str(ctx.path(ctx.getenv("TILESMITH_ENV") or str(ctx.workspace_root) + "/.env").realpath)
    ctx.watch(prefix + "/conda-meta/history")  # refetch when the environment changes
    ctx.symlink(prefix + "/bin/protoc", "bin/protoc")
    ctx.symlink(prefix + "/bin/grpc_cpp_plugin", "bin/grpc_cpp_plugin")
    libs = ""
    for name, (pcs, extra) in _LIBS.items():
        libs += "cc_library(name = %r, linkopts = %r, defines = %r)\n" % (
            name,
            extra + _pkg_config(ctx, prefix, "--libs-only-l", pcs),
            [f[2:] for f in _pkg_config(ctx, prefix, "--cflags-only-other", pcs) if f.startswith("-D")],
        )
    ctx.template("BUILD", ctx.attr._template, {
        "%{prefix}": prefix,
        "%{tool}": prefix + "/bin/" + _TRIPLE + "-",
        "%{libs}": libs,
    })

conda_env = repository_rule(_impl, attrs = {"_template": attr.label(default = "//bazel:conda.BUILD.tpl")})
