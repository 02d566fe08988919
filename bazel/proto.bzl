"""C++ protobuf and gRPC code generation with the environment's own protoc."""

def cc_proto(name, deps = [], grpc = False):
    """Compiles NAME.proto into the C++ library NAME.

    Args:
      name: the file's name without its ending.
      deps: the cc_proto targets of this package that the file imports.
      grpc: whether the file holds a service.
    """
    native.filegroup(name = name + "_sources", srcs = [name + ".proto"] + [d + "_sources" for d in deps])
    stems = [name + ".pb"] + ([name + ".grpc.pb"] if grpc else [])
    plugin = " --grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$(execpath @conda//:bin/grpc_cpp_plugin)"
    native.genrule(
        name = name + "_generate",
        srcs = [name + "_sources"],
        outs = [stem + ending for stem in stems for ending in [".h", ".cc"]],
        tools = ["@conda//:bin/protoc", "@conda//:bin/grpc_cpp_plugin"],
        cmd = "$(execpath @conda//:bin/protoc) -I. --cpp_out=$(GENDIR)%s %s/%s.proto" %
              (plugin if grpc else "", native.package_name(), name),
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        deps = deps + ["@conda//:grpc++" if grpc else "@conda//:protobuf"],
    )
