load("//bazel:proto.bzl", "cc_proto")

package(default_visibility = ["//server:__subpackages__"])

cc_proto(name = "health")
