"""Turns matrix products into GEMM problems."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor import config
from torch._inductor.utils import is_pointwise_use
from torch.fx import Node

from ._draft import (
    BetterFused,
    Draft,
    Input,
    Unsupported,
    alignment,
    always,
    arguments_of,
    constant,
    dtype_name,
    number,
    output,
    packed,
    same,
    size_range,
    value,
)

aten = torch.ops.aten

# Up to about this k, an H100 takes longer to write a 16-bit product and read it again than to
# compute it. So a template with a fused epilogue has room to be much the slower product.
_FUSED_K = 512
_SCALE_BLOCK = 128


def _matrix(node: Node) -> tuple[dict[str, Any], Input]:
    """A tilesmith.v1.Matrix. A layout that it cannot state becomes a packed copy."""
    tensor = value(node)
    *batch, rows, columns = tensor.shape
    *batch_stride, row_stride, column_stride = tensor.stride()
    for transposed, count, length, leading, inner in (
        (False, rows, columns, row_stride, column_stride),
        (True, columns, rows, column_stride, row_stride),
    ):
        if not same(inner, 1) and not same(length, 1):
            continue
        matrix: dict[str, Any] = {"transposed": transposed, "alignment_bytes": alignment(tensor)}
        if same(count, 1) or same(leading, length):
            leading = length
        elif constant(leading) is not None and always(leading >= length):
            matrix["leading_stride"] = constant(leading)
        else:
            continue
        if batch and not same(batch[0], 1) and not same(batch_stride[0], count * leading):
            if constant(batch_stride[0]) is None:
                continue
            matrix["batch_stride"] = constant(batch_stride[0])
        return matrix, (node, tensor)
    return {}, (node, packed(tensor))


def _small(node: Node, layout: Tensor | None = None) -> Input:
    if alignment(value(node)) < 16:
        raise Unsupported("its bias or scales are not aligned to 16 bytes")
    return node, packed(value(node)) if layout is None else layout


def _check_unfused(node: Node, a: Node, b: Node) -> None:
    """Only max-autotune has templates, into which Inductor fuses the work around a product."""
    if not (config.max_autotune or config.max_autotune_gemm):
        return
    k = constant(value(a).shape[-1])
    has_epilogue = len(node.users) == 1 and is_pointwise_use(next(iter(node.users)))
    if has_epilogue and k is not None and k <= _FUSED_K:
        raise BetterFused("Inductor can fuse what follows it, and k is small")
    for operand in (a, b):
        while operand.target in (aten.permute.default, aten.mul.Tensor):
            operand = operand.all_input_nodes[0]
        converts = operand.target is torch.ops.prims.convert_element_type.default
        if converts and value(operand.args[0]).element_size() < value(operand).element_size():
            raise BetterFused("Inductor can fuse the widening of an input")


def _product(
    draft: Draft,
    a: Node,
    b: Node,
    features: dict[str, Any],
    others: list[Input],
    scalars: tuple[float, ...] = (),
    fast_accumulation: bool = False,
) -> None:
    _check_unfused(draft.node, a, b)
    result = value(draft.node)
    # Each size's input and axis.
    axes = {"m": (0, result.dim() - 2), "n": (1, result.dim() - 1), "k": (0, result.dim() - 1)}
    axes |= {"batch": (0, 0)} if result.dim() == 3 else {}
    sizes = {name: value((a, b)[side]).shape[axis] for name, (side, axis) in axes.items()}
    symbolic = [name for name, size in sizes.items() if constant(size) is None]
    if len(symbolic) > 1:
        raise Unsupported(f"{' and '.join(symbolic)} are symbolic, and only one may be a range")
    if any(constant(size) == 0 for size in sizes.values()):
        raise BetterFused("it is empty")

    (a_matrix, a_input), (b_matrix, b_input) = _matrix(a), _matrix(b)
    tf32 = draft.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    problem: dict[str, Any] = {
        "gemm": {
            **{name: constant(size) or 0 for name, size in sizes.items()},
            "dtype": dtype_name(value(a).dtype),
            "a": a_matrix,
            "b": b_matrix | {"dtype": dtype_name(value(b).dtype)},
            "c": {"dtype": dtype_name(result.dtype)},
            **features,
        },
        "numerics": {"allow_tf32": tf32, "allow_fast_accumulation": fast_accumulation},
    }
    size_at = (0, 0)
    for name in symbolic:
        problem["range"], size_at = size_range(name, sizes[name]), axes[name]
    outputs = [output(result.dtype, result.shape)]
    (product,) = draft.run(problem, [a_input, b_input, *others], outputs, scalars, size_at)
    draft.replace(draft.node, product)


def _addend(draft: Draft, node: Node) -> tuple[str, Input]:
    tensor, result = value(node), value(draft.node)
    if tensor.dtype != result.dtype:
        raise Unsupported("its bias has another type than its result")
    *outer, columns = tensor.shape or [1]
    if same(columns, result.shape[-1]) and all(same(size, 1) for size in outer):
        return "BIAS", _small(node)
    return "MATRIX", _small(draft.emit(aten.expand.default, node, _shape_of(draft, result)))


def _shape_of(draft: Draft, result: Tensor) -> list[int | Node]:
    *_, a, b = (one for one in draft.node.args if isinstance(one, Node))
    last = result.dim() - 1
    return [
        constant(size) or draft.emit(aten.sym_size.int, b if axis == last else a, axis)
        for axis, size in enumerate(result.shape)
    ]


def _plain(draft: Draft) -> None:
    a, b = draft.node.args[:2]
    _product(draft, a, b, {}, [])


def _with_addend(draft: Draft) -> None:
    addend, a, b, *_ = (given := arguments_of(draft.node)).values()
    alpha, beta = number(given["alpha"], "alpha"), number(given["beta"], "beta")
    features: dict[str, Any] = {"alpha_beta": alpha != 1 or beta not in (0, 1)}
    others = []
    # With a beta of 0 the addend is not read, so its NaNs do not spread.
    if beta != 0:
        features["addend"], other = _addend(draft, addend)
        others.append(other)
    _product(draft, a, b, features, others, (alpha, beta) if features["alpha_beta"] else ())


def _scaling(scale: Node, matrix: Tensor, is_b: bool) -> tuple[str, Input]:
    tensor = value(scale)
    if tensor.dtype != torch.float32:
        raise Unsupported(f"its scales are {tensor.dtype}, not float32")
    if same(tensor.numel(), 1):
        return "PER_TENSOR", _small(scale)
    rows, columns = matrix.shape
    block_rows, block_columns = ((size + _SCALE_BLOCK - 1) // _SCALE_BLOCK for size in matrix.shape)

    def has_shape(*shape: Any) -> bool:
        return tensor.dim() == 2 and all(map(same, tensor.shape, shape))

    if has_shape(1, columns) if is_b else has_shape(rows, 1):
        return "PER_ROW", _small(scale)
    if is_b and has_shape(block_rows, block_columns):
        return "PER_BLOCK", _small(scale, packed(tensor, tensor.shape[::-1]).t())
    if not is_b and has_shape(rows, block_columns):
        return "PER_BLOCK", _small(scale)
    raise Unsupported(f"there are no kernels for scales of the shape {tuple(tensor.shape)}")


def _scaled(draft: Draft) -> None:
    given = arguments_of(draft.node)
    if given["scale_result"] is not None:
        raise Unsupported("it scales its result")
    a, b = given["self"], given["mat2"]
    features: dict[str, Any] = {}
    others = {}
    if given["bias"] is not None:
        features["addend"], others["bias"] = _addend(draft, given["bias"])
    features["a_scaling"], others["a"] = _scaling(given["scale_a"], value(a), is_b=False)
    features["b_scaling"], others["b"] = _scaling(given["scale_b"], value(b), is_b=True)
    _product(draft, a, b, features, [*others.values()], (), given["use_fast_accum"])


def _unknown_form(draft: Draft) -> None:
    raise Unsupported("the plug-in does not read this operator")


MATCHERS = {
    aten.mm.default: _plain,
    aten.mm.dtype: _plain,
    aten.bmm.default: _plain,
    aten.bmm.dtype: _plain,
    aten._int_mm.default: _plain,
    aten.addmm.default: _with_addend,
    aten.baddbmm.default: _with_addend,
    aten._scaled_mm.default: _scaled,
    aten._scaled_mm_v2.default: _unknown_form,
    aten._grouped_mm.default: _unknown_form,
}
