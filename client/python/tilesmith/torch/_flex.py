"""Turns FlexAttention into an attention problem, where its mask and score are ones that we have."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from ._attention import Attention, results_of
from ._draft import Draft, Unsupported, fixed, number, packed, value

aten = torch.ops.aten
prims = torch.ops.prims

_BLOCK = 128
# The block size with which PyTorch says that there is no block mask.
_NO_BLOCKS = 1 << 30
# A mask is checked at every pair of a query and a key, this many at a time.
_PAIRS_PER_STEP = 1 << 24
_MOST_PAIRS = 1 << 32


def _module(node: Node) -> GraphModule:
    return node.graph.owning_module.get_submodule(node.target)


def _softcap(score: GraphModule) -> float:
    """0 for a score that is left as it is, and c for c * tanh(score / c)."""
    (node,) = score.graph.output_node().all_input_nodes
    # What multiplies the tanh's result, and then its argument.
    factors = [1.0]
    while node.op != "placeholder":
        if len(node.all_input_nodes) != 1:
            break
        if node.target is aten.tanh.default:
            factors.append(1.0)
        elif node.target is aten.mul.Tensor:
            factors[-1] *= number(node.args[1], "a factor of its score")
        elif node.target is aten.div.Tensor and node.args[1] != 0:
            factors[-1] /= number(node.args[1], "a divisor of its score")
        elif node.target is not prims.convert_element_type.default or (
            not node.args[1].is_floating_point
        ):
            break
        (node,) = node.all_input_nodes
    if node is score.graph.find_nodes(op="placeholder")[0]:
        if factors == [1]:
            return 0
        if len(factors) == 2 and factors[0] > 0 and math.isclose(math.prod(factors), 1):
            return factors[0]
    raise Unsupported("its score_mod is neither absent nor a soft cap")


def _mask_features(mask: GraphModule, queries: int, keys: int, device: Any) -> dict[str, Any]:
    """Finds the causal mask and window that keep exactly the pairs that `mask` keeps."""
    calls = [node.target for node in mask.graph.nodes if node.op == "call_function"]
    makers = (aten.full.default, aten.scalar_tensor.default, prims.convert_element_type.default)
    if not all(one in makers or torch.Tag.pointwise in getattr(one, "tags", ()) for one in calls):
        raise Unsupported("its mask_mod is more than arithmetic on positions")
    if queries * keys > _MOST_PAIRS:
        raise Unsupported("its mask is too large to check")
    rows = torch.arange(queries, dtype=torch.int32, device=device)[:, None]
    columns = torch.arange(keys, dtype=torch.int32, device=device)
    # Its third axis shows in the result if the mask reads the sequence or the head.
    other = columns.new_zeros(1, 1, 1)

    def kept(some_rows: Tensor) -> Tensor:
        result = mask(other, other, some_rows, columns)
        if result.dim() > 2:
            raise Unsupported("its mask_mod depends on the sequence or the head")
        return result.expand(len(some_rows), keys)

    def described(features: dict[str, Any], some_rows: Tensor) -> Tensor:
        behind = some_rows - columns + (keys - queries) * (features.get("causal") == "BOTTOM_RIGHT")
        result = (behind >= 0) | ("causal" not in features)
        if "window" in features:
            result &= behind < features["window"]
        return result

    # The last query sees a whole window.
    window = int(kept(rows[-1:]).sum())
    guesses: list[dict[str, Any]] = [{}]
    for causal in ("TOP_LEFT", "BOTTOM_RIGHT"):
        guesses += [{"causal": causal}, *[{"causal": causal, "window": window}] * (window > 0)]
    for step in reversed(rows.split(max(_PAIRS_PER_STEP // keys, 1))):
        actual = kept(step)
        guesses = [guess for guess in guesses if torch.equal(described(guess, step), actual)]
        if not guesses:
            raise Unsupported("its mask_mod is neither a causal mask nor a sliding window")
    return guesses[0]


def _listed(draft: Draft, counts: Node, indices: Node, columns: int) -> Node:
    """Whether each block is among its row's first `counts` of `indices`."""

    def iota(length: int) -> Node:
        options = {"dtype": torch.int32, "device": draft.device, "requires_grad": False}
        return draft.emit(prims.iota.default, length, start=0, step=1, **options)

    def unsqueeze(node: Node) -> Node:
        return draft.emit(aten.unsqueeze.default, node, -1)

    (slots,) = fixed(value(indices).shape[-1:])
    in_use = draft.emit(aten.lt.Tensor, iota(slots), unsqueeze(counts))
    names = draft.emit(aten.eq.Tensor, unsqueeze(indices), iota(columns))
    return draft.emit(
        aten.any.dim, draft.emit(aten.logical_and.default, names, unsqueeze(in_use)), 3
    )


def _add_blocks(attention: Attention, blocks: tuple[Any, ...]) -> None:
    """A BlockMask is data, and may skip blocks that its mask_mod would keep."""
    draft = attention.draft
    if blocks[-3:-1] == (_NO_BLOCKS, _NO_BLOCKS):
        return
    if blocks[-3:-1] != (_BLOCK, _BLOCK):
        raise Unsupported(f"its blocks are not {_BLOCK} by {_BLOCK}")
    batch, heads, queries, keys = fixed(
        [*value(attention.q).shape[:3], value(attention.k).shape[2]]
    )
    rows, columns = (math.ceil(length / _BLOCK) for length in (queries, keys))
    listed = _listed(draft, blocks[2], blocks[3], columns)
    if blocks[4] is not None:
        listed = draft.emit(
            aten.logical_or.default, listed, _listed(draft, blocks[4], blocks[5], columns)
        )
    shape = fixed(value(listed).shape)
    if shape[0] not in (1, batch) or shape[1] not in (1, heads) or shape[2] != rows:
        raise Unsupported("its block mask was made for other sizes")
    table = draft.emit(prims.convert_element_type.default, listed, torch.int32)
    attention.features["block_mask"] = {"per_batch": shape[0] > 1, "per_head": shape[1] > 1}
    attention.others.append((table, packed(value(table))))


def _read(
    draft: Draft, score: Node, blocks: tuple[Any, ...], scale: float, *rest: Any
) -> Attention:
    _, *captured = rest
    if any(captured):
        raise Unsupported("its score_mod or mask_mod captures tensors")
    q, k, v = draft.node.args[:3]
    attention = Attention(draft, q, k, v, scale, softcap=_softcap(_module(score)))
    queries, keys = fixed([value(q).shape[2], value(k).shape[2]])
    if queries * keys == 0:
        raise Unsupported("it is empty")
    with unset_fake_temporarily():
        attention.features = _mask_features(_module(blocks[-1]), queries, keys, draft.device)
    _add_blocks(attention, blocks)
    return attention


# FlexAttention keeps its log-sum-exp to the base 2.


def _forward(draft: Draft) -> None:
    results = results_of(draft.node)
    if 2 in results.values():
        raise Unsupported("it returns its largest scores")
    attention = _read(draft, *draft.node.args[3:])
    ours = attention.forward(value(draft.node)[0], with_sums=1 in results.values())
    ours[1:] = [draft.emit(aten.mul.Tensor, sums, 1 / math.log(2)) for sums in ours[1:]]
    for node, position in results.items():
        draft.replace(node, ours[position])


def _backward(draft: Draft) -> None:
    o, sums, o_gradient, sums_gradient, score, _, *rest = draft.node.args[3:]
    zeros = sums_gradient is None or (
        sums_gradient.target is aten.full.default and sums_gradient.args[1] == 0
    )
    if o_gradient is None or not zeros:
        raise Unsupported("its log-sum-exp has a gradient")
    attention = _read(draft, score, *rest)
    attention.backward(o, draft.emit(aten.mul.Tensor, sums, math.log(2)), o_gradient)


MATCHERS = {
    torch.ops.higher_order.flex_attention: _forward,
    torch.ops.higher_order.flex_attention_backward: _backward,
}
