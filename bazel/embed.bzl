"""Puts files into a program."""

def cc_embed(name, srcs, function, **kwargs):
    """Makes a library whose header NAME.h declares `EmbeddedFiles tilesmith::FUNCTION()`.

    Args:
      name: the library's name.
      srcs: the files. Each is listed under its path from the workspace's root.
      function: the name of the function that returns them.
      **kwargs: passed to cc_library.
    """
    native.genrule(
        name = name + "_generate",
        srcs = srcs,
        outs = [name + ".h", name + ".cc"],
        tools = ["//bazel:embed.sh"],
        cmd = "bash $(location //bazel:embed.sh) %s $(OUTS) $(SRCS)" % function,
    )
    native.cc_library(name = name, srcs = [name + ".cc"], hdrs = [name + ".h"], **kwargs)

def cpu_kernel(name, src, hdrs, function, **kwargs):
    """Compiles kernels for the CPU target into a shared object, and embeds it as cc_embed does.

    Args:
      name: the embedding library's name.
      src: the kernels' source.
      hdrs: the headers that it includes.
      function: the name of the function that returns the shared object.
      **kwargs: passed to the embedding library.
    """

    # Plans carry this object to other machines, so it needs only the C library.
    native.genrule(
        name = name + "_compile",
        srcs = [src] + hdrs,
        outs = [name + ".bin"],
        toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
        cmd = "$(CC) -x c++ -std=c++20 -O3 -Wall -ffp-contract=fast -fno-exceptions -fPIC -shared " +
              "-static-libgcc -s -I. $(location %s) -lm -o $@" % src,
    )
    cc_embed(name = name, srcs = [name + ".bin"], function = function, **kwargs)
