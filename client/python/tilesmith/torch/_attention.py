"""Turns PyTorch's fused attention operators into attention problems."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ._draft import (
    Draft,
    Input,
    Unsupported,
    alignment,
    always,
    arguments_of,
    constant,
    dtype_name,
    fixed,
    number,
    output,
    packed,
    same,
    size_range,
    value,
)
from ._operators import PAGED_ATTENTION

aten = torch.ops.aten

# A gradient is laid out like its tensor, gaps included. Past this ratio, the tensor is copied.
_MOST_GAPS = 4


def _aligned(node: Node) -> Tensor:
    tensor = value(node)
    if tensor.dim() != 4:
        raise Unsupported("its tensors do not have four axes")
    if alignment(tensor) < 16:
        raise Unsupported("an input is not aligned to 16 bytes")
    return tensor


def _layout(tensor: Tensor) -> dict[str, int]:
    """A tilesmith.v1.Attention.Layout. A symbolic stride must be the one that it leaves out."""
    layout = {}
    reach = tensor.shape[3]
    for axis, name in ((2, "token_stride"), (1, "head_stride"), (0, "batch_stride")):
        count, stride = tensor.shape[axis], tensor.stride(axis)
        if same(count, 1):
            continue
        if (known := constant(stride)) is not None:
            layout[name] = known
        elif not same(stride, reach):
            raise Unsupported("a stride is symbolic, and not that of a packed tensor")
        if not always(count * stride <= reach):
            reach = count * stride
    return layout


def _readable(node: Node, has_gradient: bool = False) -> Tensor:
    """The node's own layout if kernels can read it, and else a packed one."""
    tensor = _aligned(node)
    axes = [(n, s) for n, s in zip(tensor.shape, tensor.stride(), strict=True) if not same(n, 1)]
    if not same(tensor.stride(3), 1) or any(same(s, 0) or not same(s % 8, 0) for _, s in axes[:-1]):
        return packed(tensor)
    if has_gradient and any(n * s > _MOST_GAPS * tensor.numel() for n, s in axes):
        return packed(tensor)
    return tensor


def _room(tensor: Tensor) -> list[int]:
    """Bounds on the tokens of a cache that is a slice of a longer one."""
    *outer, token_stride = (
        0 if same(tensor.shape[axis], 1) else constant(tensor.stride(axis)) or 0
        for axis in range(3)
    )
    return [stride // token_stride for stride in outer if 0 < token_stride < stride]


def results_of(node: Node) -> dict[Node, int]:
    """The nodes that take one of its results and are used, with that result's position."""
    if any(user.target is not operator.getitem for user in node.users):
        raise Unsupported("its results are used as a whole")
    return {user: user.args[1] for user in node.users if user.users}


@dataclass
class Attention:
    """What the two passes share. `features` are further fields of the problem."""

    draft: Draft
    q: Node
    k: Node
    v: Node
    scale: float | None
    features: dict[str, Any] = field(default_factory=dict)
    # The operands of those features, in launch order.
    others: list[Input] = field(default_factory=list)
    softcap: float = 0

    def _state(self, layouts: list[Tensor], **more: Any) -> tuple[dict[str, Any], list[float]]:
        """The problem and its scalars, given the layouts of Q, K, V and O."""
        q, k, v, _ = layouts
        if not q.dtype == k.dtype == v.dtype or not same(k.shape[1], v.shape[1]):
            raise Unsupported("its inputs differ in type, or its keys and values in heads")
        paged = "paging" in self.features
        if not paged and not (same(q.shape[0], k.shape[0]) and same(q.shape[0], v.shape[0])):
            raise Unsupported("its sequences share keys")
        if any(same(tensor.numel(), 0) for tensor in layouts):
            raise Unsupported("it is empty")
        names = ("batch", "heads_q", "seq_q", "head_dim", "heads_kv", "value_dim")
        sizes = dict(zip(names, fixed([*q.shape, k.shape[1], v.shape[3]]), strict=True))
        attention = {
            **sizes,
            "seq_kv": constant(k.shape[2]) or 0,
            "dtype": dtype_name(q.dtype),
            **{name: _layout(tensor) for name, tensor in zip("qkvo", layouts, strict=True)},
            "softcap": self.softcap != 0,
            **self.features,
            **more,
        }
        scale = sizes["head_dim"] ** -0.5 if self.scale is None else number(self.scale, "scale")
        if scale <= 0:
            raise Unsupported("its scale is not positive")
        return {"attention": attention}, [scale, *[self.softcap] * (self.softcap != 0)]

    def forward(self, like: Tensor, with_sums: bool) -> list[Node]:
        """O, and the natural log-sum-exp if asked. O is laid out like `like` if it can be."""
        inputs = [(node, _readable(node)) for node in (self.q, self.k, self.v)]
        o = like if same(like.stride(3), 1) else packed(like)
        problem, scalars = self._state([*(one for _, one in inputs), o], log_sum_exp=with_sums)
        keys = value(self.k).shape[2]
        if constant(keys) is None:
            if self.others:
                raise Unsupported("it has a mask, and its keys' length is symbolic")
            problem["range"] = span = size_range("seq_kv", keys)
            if bounds := [*_room(inputs[1][1]), *_room(inputs[2][1])]:
                span["max"] = min(*bounds, span.get("max", math.inf))
            length = self.draft.emit(aten.sym_size.int, self.k, 2)
            lengths = self.draft.emit(
                aten.full.default, [o.shape[0]], length, dtype=torch.int32, device=o.device
            )
            inputs.append((lengths, value(lengths)))
        outputs = [output(o.dtype, o.shape, o.stride())]
        outputs += [output(torch.float32, o.shape[:3])] * with_sums
        return self.draft.run(problem, inputs + self.others, outputs, scalars, size_at=(1, 2))

    def backward(self, o: Node, sums: Node, o_gradient: Node) -> None:
        """Replaces the node's three gradients. `sums` is the natural log-sum-exp."""
        results = results_of(self.draft.node)
        if any(position > 2 for position in results.values()):
            raise Unsupported("its bias needs a gradient")
        fixed([*value(self.q).shape, *value(self.k).shape])
        inputs = [
            (node, _readable(node, has_gradient=True)) for node in (self.q, self.k, self.v, o)
        ]
        layouts = [layout for _, layout in inputs]
        problem, scalars = self._state(layouts, **{"pass": "BACKWARD"})
        any_order = not torch.are_deterministic_algorithms_enabled()
        problem["numerics"] = {"allow_nondeterminism": any_order}
        _aligned(o_gradient)
        inputs += [(sums, packed(value(sums))), (o_gradient, layouts[3]), *self.others]
        outputs = [output(one.dtype, one.shape, one.stride()) for one in layouts[:3]]
        gradients = self.draft.run(problem, inputs, outputs, scalars)
        for node, position in results.items():
            self.draft.replace(node, gradients[position])


def _read(draft: Draft) -> tuple[Attention, dict[str, Any]]:
    given = arguments_of(draft.node)
    if given["dropout_p"] != 0 or given.get("return_debug_mask"):
        raise Unsupported("it has dropout")
    attention = Attention(draft, given["query"], given["key"], given["value"], given["scale"])
    q, k = _aligned(attention.q), _aligned(attention.k)
    if given["is_causal"]:
        # This one aligns the mask's end, and the others its start.
        is_flash = "flash" in draft.node.target.__name__ and "attn_mask" not in given
        if is_flash and not always(q.shape[2] <= k.shape[2]):
            raise Unsupported("some of its queries may see no key")
        attention.features["causal"] = "BOTTOM_RIGHT" if is_flash else "TOP_LEFT"
    if (bias := given.get("attn_bias") or given.get("attn_mask")) is not None:
        if value(bias).dtype != q.dtype:
            raise Unsupported("its mask has another type than its queries")
        bias = draft.emit(aten.expand.default, bias, fixed([*q.shape[:3], k.shape[2]]))
        layout = _aligned(bias)
        layout = layout if same(layout.stride(3), 1) else packed(layout)
        names = ("batch_stride", "head_stride", "token_stride")
        attention.features["bias"] = dict(zip(names, fixed(layout.stride()[:3]), strict=True))
        attention.others.append((bias, layout))
    return attention, given


def _as_stock(draft: Draft, sums: Node, like: Tensor, has_bias: bool) -> Node:
    """The log-sum-exp as the stock operator leaves it, since its backward pass may stay stock."""
    if has_bias:
        # A query that sees no key has 0 there.
        zero = draft.emit(aten.full.default, [], 0.0, dtype=torch.float32, device=draft.device)
        sums = draft.emit(aten.where.self, draft.emit(aten.eq.Scalar, sums, -math.inf), zero, sums)
    shape, strides = fixed(like.shape), fixed(like.stride())
    if padding := shape[2] - value(sums).shape[2]:
        sums = draft.emit(aten.constant_pad_nd.default, sums, [0, padding], math.inf)
    sums = draft.emit(aten.reshape.default, sums, shape)
    if like.is_contiguous():
        return sums
    return draft.emit(torch.ops.prims.inductor_force_stride_order.default, sums, strides)


def _forward(draft: Draft) -> None:
    attention, _ = _read(draft)
    results = results_of(draft.node)
    stock = value(draft.node)
    ours = attention.forward(stock[0], with_sums=1 in results.values())
    for node, position in results.items():
        if position == 0:
            draft.replace(node, ours[0])
        elif position == 1:
            draft.replace(node, _as_stock(draft, ours[1], stock[1], bool(attention.others)))
        elif isinstance(unused := stock[position], Tensor):
            # The state of dropout's generator, which nothing reads when there is no dropout.
            device = draft.device if unused.is_meta else unused.device
            empty = aten.empty.memory_format
            draft.replace(
                node, draft.emit(empty, fixed(unused.shape), dtype=unused.dtype, device=device)
            )
        elif unused is None or constant(unused) is not None:
            draft.replace(node, unused and constant(unused))
        else:
            raise Unsupported("its backward pass takes a symbolic length")


def _backward(draft: Draft) -> None:
    attention, given = _read(draft)
    o_gradient = given.get("grad_out") or given["grad_out_"]
    shape = fixed(value(attention.q).shape[:3])
    sums = draft.emit(aten.slice.Tensor, given["logsumexp"], 2, 0, shape[2])
    attention.backward(given["out"], draft.emit(aten.reshape.default, sums, shape), o_gradient)


def _paged(draft: Draft) -> None:
    q, k, v, table, lengths, scale = draft.node.args
    if min(alignment(value(table)), alignment(value(lengths))) < 16:
        raise Unsupported("its page table or lengths are not aligned to 16 bytes")
    pages, page_size, columns = fixed([*value(k).shape[::2], value(table).shape[1]])
    features = {
        "causal": "BOTTOM_RIGHT",
        "seq_kv": columns * page_size,
        "paging": {"page_size": page_size, "pages": pages},
    }
    others = [(node, packed(value(node))) for node in (lengths, table)]
    (o,) = Attention(draft, q, k, v, scale, features, others).forward(value(draft.node), False)
    draft.replace(draft.node, o)


_KINDS = ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu")
MATCHERS = {
    getattr(aten, f"_scaled_dot_product_{kind}{suffix}").default: matcher
    for kind in _KINDS
    for suffix, matcher in (("", _forward), ("_backward", _backward))
} | {PAGED_ATTENTION: _paged}
