"""The ways in which a PyTorch user computes attention. Masks are built ahead, and are not timed.

A peer that cannot do a problem raises NotImplementedError, or PyTorch's own error when it is run.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from attention import BLOCK, Attention, MaskMod
from operands import Tensors
from timer import Contestant
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex

# From the operands to "o", and perhaps "lse".
Forward = Callable[[Tensors], Tensors]

_MOST_MASK_ELEMENTS = 1 << 30


def _refuse(attention: Attention, *fields: str) -> None:
    for field in fields:
        if attention.has(field):
            raise NotImplementedError(f"it has no {field}")


def _all_of(masks: list[MaskMod]) -> MaskMod:
    return masks[0] if len(masks) == 1 else flex.and_masks(*masks)


def _cache(attention: Attention, t: Tensors, name: str) -> torch.Tensor:
    """K or V as [batch, heads, tokens, size], for which pages are gathered."""
    if not attention.page_size:
        return t[name]
    pages = t[name].transpose(1, 2).index_select(0, t["page_table"].view(-1))
    tokens = pages.view(attention.size("batch"), -1, *pages.shape[2:])
    return tokens[:, : attention.size("seq_kv")].transpose(1, 2)


def _dense_mask(attention: Attention, t: Tensors) -> torch.Tensor:
    """All masks and additions to the scores, as one tensor to add."""
    sizes = [attention.size(name) for name in ("batch", "heads_q", "seq_q", "seq_kv")]
    if math.prod(sizes) > _MOST_MASK_ELEMENTS:
        raise NotImplementedError("its mask would be too large")
    indices = [
        torch.arange(size, device=t["q"].device).view(-1, *[1] * (3 - axis))
        for axis, size in enumerate(sizes)
    ]
    mask = torch.zeros(1, 1, *sizes[2:], device=t["q"].device)
    if change := attention.score_mod(t):
        mask = change(mask, *indices)
    for keeps in attention.masks(t):
        mask = torch.where(keeps(*indices), mask, -math.inf)
    return mask.to(t["q"].dtype)


def _sdpa(backend: SDPBackend, attention: Attention, sets: list[Tensors]) -> Forward:
    _refuse(attention, "packed", "softcap")
    square = attention.size("seq_q") == attention.size("seq_kv")
    causal = attention.has("causal")
    dense = attention.has("window", "document", "block_mask", "alibi", "key_lengths", "paging")
    dense |= causal and (attention.has("bias") or not (square or attention.top_left))
    if dense and "dense_mask" not in sets[0]:
        for i, t in enumerate(sets):
            same = i > 0 and not attention.has("bias")
            t["dense_mask"] = sets[0]["dense_mask"] if same else _dense_mask(attention, t)

    def run(t: Tensors) -> Tensors:
        # The log-sum-exp is only written for a query that needs a gradient.
        q = t["q"].detach().requires_grad_() if attention.has("log_sum_exp") else t["q"]
        with sdpa_kernel(backend):
            o = torch.nn.functional.scaled_dot_product_attention(
                q,
                _cache(attention, t, "k"),
                _cache(attention, t, "v"),
                t["dense_mask"] if dense else t.get("bias"),
                is_causal=causal and not dense,
                enable_gqa=attention.has("heads_kv"),
            )
        return {"o": o}

    return run


def _with_offsets(attention: Attention, t: Tensors, kernel: Callable[..., Tensors]) -> Forward:
    """Calls kernel(q, k, v, query_offsets, key_offsets, seq_q, seq_kv) on packed tokens."""
    batch, queries, keys = (attention.size(name) for name in ("batch", "seq_q", "seq_kv"))
    steps = torch.arange(batch + 1, dtype=torch.int32, device=t["q"].device)
    offsets = [t.get("query_offsets", steps * queries), t.get("key_offsets", steps * keys)]
    if document := attention.size("document"):
        starts = torch.arange(0, queries, document, dtype=torch.int32, device=steps.device)
        ends = torch.cat([(offsets[0][:-1, None] + starts).view(-1), offsets[0][-1:]])
        offsets, queries, keys = [ends, ends], document, document

    def run(t: Tensors) -> Tensors:
        inputs = (t["q"], _cache(attention, t, "k"), _cache(attention, t, "v"))
        o = kernel(*(x.transpose(1, 2).flatten(0, 1) for x in inputs), *offsets, queries, keys)["o"]
        return {"o": o.unflatten(0, (len(t["q"]), -1)).transpose(1, 2)}

    return run


def _flash(attention: Attention, sets: list[Tensors]) -> Forward:
    _refuse(attention, "block_mask", "bias", "alibi", "softcap", "value_dim")
    if attention.top_left:
        raise NotImplementedError("its causal mask is aligned to the bottom right")
    options: dict[str, Any] = {"seqused_k": sets[0].get("key_lengths")}
    if attention.has("window"):
        options |= {"window_size_left": attention.size("window") - 1, "window_size_right": 0}

    def kernel(*arguments: Any) -> Tensors:
        # What scaled_dot_product_attention calls, which also takes windows and offsets.
        results = torch.ops.aten._flash_attention_forward(
            *arguments, 0.0, attention.has("causal"), False, **options
        )
        return {"o": results[0], "lse": results[1]}

    if attention.has("packed", "document", "key_lengths", "paging"):
        return _with_offsets(attention, sets[0], kernel)
    lengths = attention.size("seq_q"), attention.size("seq_kv")

    def run(t: Tensors) -> Tensors:
        results = kernel(*(t[name].transpose(1, 2) for name in "qkv"), None, None, *lengths)
        return {"o": results["o"].transpose(1, 2), "lse": results["lse"][..., None]}

    return run


def _efficient(attention: Attention, sets: list[Tensors]) -> Forward:
    # It is only the quickest where flash has no kernel.
    if not attention.has("bias", "alibi", "value_dim"):
        raise NotImplementedError("flash does this")
    return _sdpa(SDPBackend.EFFICIENT_ATTENTION, attention, sets)


def _in_pages(attention: Attention, t: Tensors, keeps: MaskMod) -> MaskMod:
    """The mask over all pages of the cache, as one sequence of keys."""
    table, size = t["page_table"].view(attention.size("batch"), -1), attention.page_size
    places = torch.full((len(t["k"]),), -1, dtype=torch.int32, device=table.device)
    places[table.view(-1)] = torch.arange(table.numel(), dtype=torch.int32, device=table.device)
    owners, firsts = places // table.shape[1], places % table.shape[1] * size
    return lambda b, h, q, k: (
        (owners[k // size] == b) & keeps(b, h, q, firsts[k // size] + k % size)
    )


def _flex(attention: Attention, sets: list[Tensors]) -> Forward:
    first = sets[0]
    in_pages = attention.page_size >= BLOCK and not attention.has("bias", "alibi")

    def cache(t: Tensors, name: str) -> torch.Tensor:
        if not in_pages:
            return _cache(attention, t, name)
        return t[name].transpose(1, 2).flatten(0, 1).transpose(0, 1)[None]

    block_mask = None
    if masks := attention.masks(first):
        own = attention.fields.get("block_mask", {})
        block_mask = flex.create_block_mask(
            _in_pages(attention, first, _all_of(masks)) if in_pages else _all_of(masks),
            attention.size("batch") if "key_lengths" in first or "per_batch" in own else None,
            attention.size("heads_q") if "per_head" in own else None,
            first["q"].shape[2],
            cache(first, "k").shape[2],
            device=first["q"].device,
        )
    changes = {t["v"].data_ptr(): attention.score_mod(t) for t in sets}
    torch.compiler.reset()
    compiled = torch.compile(flex.flex_attention, mode="max-autotune-no-cudagraphs", dynamic=False)

    def run(t: Tensors) -> Tensors:
        with_lse = attention.has("log_sum_exp")
        result = compiled(
            t["q"],
            cache(t, "k"),
            cache(t, "v"),
            changes[t["v"].data_ptr()],
            block_mask,
            enable_gqa=attention.has("heads_kv"),
            return_aux=flex.AuxRequest(lse=True) if with_lse else None,
        )
        return {"o": result[0], "lse": result[1].lse[..., None]} if with_lse else {"o": result}

    return run


PEERS: dict[str, Callable[[Attention, list[Tensors]], Forward]] = {
    "flash": _flash,
    # Its call for packed sequences cannot be captured in a graph, so flash is the peer there.
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "efficient": _efficient,
    "flex": _flex,
}


def _train(forward: Forward, t: Tensors) -> Tensors:
    leaves = {name: t[name].detach().requires_grad_() for name in "qkv"}
    o = forward(t | leaves)["o"]
    gradients = torch.autograd.grad(o, list(leaves.values()), t["o_gradient"])
    return {"o": o.detach()} | {f"{x}_gradient": g for x, g in zip(leaves, gradients, strict=True)}


def contestant(name: str, attention: Attention, sets: list[Tensors]) -> Contestant:
    """A backward problem's contestant runs both passes."""
    forward = PEERS[name](attention, sets)
    return functools.partial(_train, forward) if attention.backward else forward
