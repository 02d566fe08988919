"""Exports a model to a tilesmith.v1.Graph, which the service prices."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._service import Estimate, FilePath, Service
from .._tensors import DTYPE_NAMES
from ._draft import arguments_of, value

aten = torch.ops.aten

# Composite operators that a compiler runs as one kernel. All others are taken apart.
_FUSED = (aten.scaled_dot_product_attention.default, aten.rms_norm.default)
# Where each product's two factors start among its arguments.
_PRODUCTS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "_int_mm": 0, "mv": 0, "dot": 0}
_PRODUCTS |= {"addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}
_CONTROL = ("cond", "while_loop", "map_impl", "scan", "invoke_subgraph")
# They only check what the export assumed.
_CHECKS = ("aten._assert", "aten.sym_")


def _shape(tensor: Tensor) -> list[int]:
    if not all(isinstance(size, int) for size in tensor.shape):
        raise ValueError(f"a size depends on data: {tuple(tensor.shape)}; make it fixed")
    return list(tensor.shape)


def _tensors(nodes: Any) -> list[Tensor]:
    values = [node.meta.get("val") for node in tree_leaves(nodes) if isinstance(node, Node)]
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


def _tensor(tensor: Tensor) -> dict[str, Any]:
    return {"shape": _shape(tensor), "element_bytes": tensor.element_size()}


def _product(node: Node, first: int) -> dict[str, Any]:
    a, b = map(value, node.args[first : first + 2])
    given = arguments_of(node)
    product = {"k": a.shape[-1], "alpha": given.get("alpha", 1), "beta": given.get("beta", 1)}
    for tensor, size, axis, flag in ((a, "m", -2, "transposed_a"), (b, "n", -1, "transposed_b")):
        if tensor.dim() > 1:
            product[size] = tensor.shape[axis]
            product[flag] = tensor.stride(-2) == 1 and tensor.stride(-1) != 1
    product["batch"] = math.prod(a.shape[:-2])
    product["bias"] = first == 1 and value(node.args[0]).dim() < value(node).dim()
    return product


def _convolution(node: Node) -> dict[str, Any]:
    given = arguments_of(node)
    batch, in_channels, *extent = value(given["input"]).shape
    copied = ("stride", "padding", "dilation", "output_padding", "groups", "transposed")
    return {
        "batch": batch,
        "in_channels": in_channels,
        "out_channels": value(node).shape[1],
        "extent": extent,
        "kernel": value(given["weight"]).shape[2:],
        **{name: given[name] for name in copied},
    }


def _attention(node: Node, causal: bool) -> dict[str, Any]:
    q, k, v = (one if one.dim() > 2 else one[None] for one in map(value, node.args[:3]))
    return {
        "batch": math.prod(q.shape[:-3]),
        "heads_q": q.shape[-3],
        "heads_kv": k.shape[-3],
        "seq_q": q.shape[-2],
        "seq_kv": k.shape[-2],
        "d_qk": q.shape[-1],
        "d_v": v.shape[-1],
        "causal": causal,
    }


class _Exporter:
    def __init__(self, owners: dict[Node, str]) -> None:
        self.subgraphs: dict[str, Any] = {}
        # The module of each parameter or buffer, and of what is made of those alone.
        self._owners = owners

    def _path(self, node: Node, outer_path: str) -> str:
        """PyTorch records no modules in the bodies of control flow. Their parameters tell."""
        owners = [self._owners[one] for one in node.all_input_nodes if one in self._owners]
        if owners and len(owners) == len(node.all_input_nodes):
            self._owners[node] = owners[0]
        recorded = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        return (recorded or owners or [outer_path])[-1]

    def nodes(self, module: GraphModule, outer_path: str) -> list[dict[str, Any]]:
        return [
            self._node(node, outer_path)
            for node in module.graph.nodes
            if node.op == "call_function"
            and node.target is not operator.getitem
            and not str(node.target).startswith(_CHECKS)
            and _tensors(node)
        ]

    def _node(self, node: Node, outer_path: str) -> dict[str, Any]:
        path = self._path(node, outer_path)
        name = node.target.__name__.partition(".")[0]
        if name in _CONTROL:
            # The body's nodes have whole paths, so this one has none.
            return {"op": name, "control": self._control(node, name, path)}
        inputs, outputs = _tensors((node.args, node.kwargs)), _tensors(node)
        result: dict[str, Any] = {"op": str(node.target), "module": path}
        result |= {"inputs": [*map(_tensor, inputs)], "outputs": [*map(_tensor, outputs)]}
        if name in _PRODUCTS:
            inputs = inputs[_PRODUCTS[name] :]
            result["product"] = _product(node, _PRODUCTS[name])
        elif name == "convolution":
            result["conv"] = _convolution(node)
        elif name == "scaled_dot_product_attention":
            result |= {"op": "sdpa", "attention": _attention(node, arguments_of(node)["is_causal"])}
        elif name == "flex_attention":
            result["attention"] = _attention(node, causal=False)
        if (dtype := (inputs + outputs)[0].dtype) in DTYPE_NAMES:
            result["dtype"] = DTYPE_NAMES[dtype]
        return result

    def _control(self, node: Node, name: str, path: str) -> dict[str, Any]:
        control: dict[str, Any] = {"calls": []}
        operands = tree_leaves(node.args)
        for callee in node.args:
            if isinstance(callee, Node) and callee.op == "get_attr":
                body = node.graph.owning_module.get_submodule(callee.target)
                inputs = body.graph.find_nodes(op="placeholder")
                for inner, outer in zip(reversed(inputs), reversed(operands), strict=False):
                    if outer in self._owners:
                        self._owners[inner] = self._owners[outer]
                nodes = self.nodes(body, path)
                control["calls"].append(f"{name}_{len(self.subgraphs)}")
                self.subgraphs[control["calls"][-1]] = {"nodes": nodes}
        if name in ("map_impl", "scan"):
            control["count"] = _shape(_tensors(node.args[1 if name == "map_impl" else 2])[0])[0]
        return control


def export_graph(
    model: torch.nn.Module, inputs: Sequence[Any] | Tensor, kwargs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The forward pass as a tilesmith.v1.Graph. The model and its inputs may be on `meta`."""
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    program = torch.export.export(model, arguments, dict(kwargs or {}))
    table = {
        target: rule
        for target, rule in torch.export.default_decompositions().items()
        if target not in _FUSED and target._can_decompose()
    }
    program = program.run_decompositions(table)
    signature = program.graph_signature
    names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    exporter = _Exporter(
        {
            one: names[one.name].rpartition(".")[0]
            for one in program.graph.nodes
            if one.name in names
        }
    )
    nodes = exporter.nodes(program.graph_module, "")
    return {"nodes": nodes, "subgraphs": exporter.subgraphs}


def estimate(
    model: torch.nn.Module,
    inputs: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    depth: int | None = None,
    server: str | None = None,
    database: FilePath | None = None,
) -> Estimate:
    """The cost of the forward pass for each module, down to `depth`. It needs no GPU."""
    graph = export_graph(model, inputs, kwargs)
    return Service(server, database).estimate(
        graph, target=target, depth=depth, name=type(model).__name__
    )
