"""The operators. They are registered on import, so that a graph from a cache finds them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import INVALID_ARGUMENT, Error, as_json
from .._tensors import in_launch_order, launch
from ._source import Source

_library = torch.library.Library("tilesmith", "DEF")
# `call` is a tilesmith.v1.TorchCall.
_library.define("run(Tensor[] inputs, str call) -> Tensor[]", tags=[torch.Tag.needs_exact_strides])
RUN = torch.ops.tilesmith.run.default

# AOTInductor calls an operator by a name that it makes from the device's and the operator's.
C_DECLARATIONS = [
    f"AOTITorchError aoti_torch_{device}_run(const AtenTensorHandle* inputs, int64_t count, "
    "const char* call, AtenTensorHandle* first, AtenTensorHandle* second = nullptr, "
    'AtenTensorHandle* third = nullptr) __asm__("tilesmith_aoti_run")'
    for device in ("cpu", "cuda")
]

_source: Source | None = None
_calls: dict[tuple[str, torch.device], "_Call"] = {}


def use(chosen: Source) -> None:
    global _source
    _source = chosen


def source() -> Source:
    if _source is None:
        raise Error("the plug-in has not been enabled; call tilesmith.torch.enable() first")
    return _source


def encode(call: Mapping[str, Any]) -> str:
    return as_json(call).replace('"', "'")


class _Outputs:
    """Allocates a call's outputs."""

    def __init__(self, text: str) -> None:
        self.call = call = json.loads(text.replace("'", '"'))
        self._axis = (call["size_input"], call["size_axis"]) if "range" in call["problem"] else None
        self._layouts = [
            (output["sizes"], output["strides"], getattr(torch, output["dtype"]))
            for output in call["outputs"]
        ]

    def size(self, inputs: Sequence[Tensor]) -> Any:
        return self._axis and inputs[self._axis[0]].shape[self._axis[1]]

    def allocate(self, size: Any, device: torch.device) -> list[Tensor]:
        return [
            torch.empty_strided(sizes, strides, dtype=dtype, device=device)
            if strides
            else torch.empty(
                [size if one < 0 else one for one in sizes], dtype=dtype, device=device
            )
            for sizes, strides, dtype in self._layouts
        ]


def _aligned(tensor: Tensor) -> Tensor:
    if tensor.data_ptr() % 16 == 0:
        return tensor
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in axes)
    return tensor.as_strided([span], [1]).clone().as_strided(tensor.shape, tensor.stride())


class _Call(_Outputs):
    def __init__(self, text: str, device: torch.device) -> None:
        super().__init__(text)
        problem = self.call["problem"]
        self.source = source()
        self._plan = self.source.plan(problem, str(device), self.call["graph"])
        self._operands = self._plan.operands(problem.get("range", {}).get("min"))
        self._scalars = self.call["scalars"]
        self._device = device

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        size = self.size(inputs)
        outputs = self.allocate(size, self._device)
        operands = in_launch_order(self._operands, inputs, outputs)
        try:
            launch(self._plan, operands, size, self._scalars)
        except Error as error:
            if error.code != INVALID_ARGUMENT:
                raise
            # Inductor keeps to strides but not to offsets. The launcher has enqueued nothing.
            launch(self._plan, [*map(_aligned, operands)], size, self._scalars)
        return outputs


def _run(inputs: Sequence[Tensor], call: str) -> list[Tensor]:
    key = (call, inputs[0].device)
    known = _calls.get(key)
    if known is None or known.source is not _source:
        known = _calls[key] = _Call(*key)
    return known(inputs)


def _run_fake(inputs: Sequence[Tensor], call: str) -> list[Tensor]:
    outputs = _Outputs(call)
    return outputs.allocate(outputs.size(inputs), inputs[0].device)


_library.impl("run", _run, "CompositeExplicitAutograd")
torch.library.register_fake(RUN, _run_fake, lib=_library)


_library.define(
    "paged_attention(Tensor query, Tensor keys, Tensor values, Tensor page_table, Tensor lengths, "
    "float scale) -> Tensor"
)
PAGED_ATTENTION = torch.ops.tilesmith.paged_attention.default


def paged_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    scale: float | None = None,
) -> Tensor:
    """Causal attention over a paged cache, whose last tokens are the queries'. It has no gradient.

    `query` is [batch, heads, tokens, size], and `keys` and `values` are [pages, heads, page size,
    size]. The int32 `page_table` is [batch, pages of a sequence], and `lengths` holds each
    sequence's keys. Outside a compiled graph, or with no answer, it gathers pages for SDPA.
    """
    if not query.dim() == keys.dim() == values.dim() == 4 or keys.shape[:3] != values.shape[:3]:
        raise ValueError("query, keys, values: give four axes, and as many values as keys")
    if keys.shape[3] != query.shape[3]:
        raise ValueError(f"keys: give them the queries' size, {query.shape[3]}")
    for name, tensor, axes in (("page_table", page_table, 2), ("lengths", lengths, 1)):
        if tensor.dtype != torch.int32 or tensor.dim() != axes or len(tensor) != len(query):
            raise ValueError(f"{name}: give an int32 tensor of {axes} axes, the batch first")
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return PAGED_ATTENTION(query, keys, values, page_table, lengths, scale)


def _paged_attention_stock(
    query: Tensor, keys: Tensor, values: Tensor, page_table: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    page_size = keys.shape[2]
    positions = torch.arange(page_table.shape[1] * page_size, device=query.device)
    present = positions < lengths[:, None]
    # What lies beyond a length may be anything, in the table and in the pages.
    pages = page_table.where(present[:, ::page_size], 0)
    keys, values = (
        cache[pages].transpose(1, 2).flatten(2, 3).where(present[:, None, :, None], 0)
        for cache in (keys, values)
    )
    ends = lengths[:, None] + torch.arange(-query.shape[2], 0, device=query.device)
    mask = (positions <= ends[:, :, None])[:, None]
    return torch.nn.functional.scaled_dot_product_attention(
        query, keys, values, mask, scale=scale, enable_gqa=True
    ).contiguous()


def _paged_attention_fake(query: Tensor, keys: Tensor, values: Tensor, *_: object) -> Tensor:
    return query.new_empty(*query.shape[:-1], values.shape[-1])


_library.impl("paged_attention", _paged_attention_stock, "CompositeExplicitAutograd")
torch.library.register_fake(PAGED_ATTENTION, _paged_attention_fake, lib=_library)
