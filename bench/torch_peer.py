"""How a PyTorch user computes a problem: eagerly, and with max-autotune."""

import time
from collections.abc import Callable
from typing import Any

import conv_peer
import torch
from native import Problem
from operands import SCALARS, Tensors
from timer import Contestant

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "RELU": torch.relu_,
    "GELU": torch.nn.functional.gelu,
    "GELU_TANH": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "SILU": torch.nn.functional.silu,
}


def _scaled_mm(problem: Problem, t: Tensors) -> torch.Tensor:
    scaling = problem.fields["gemm"]["a_scaling"]
    a_scale, b_scale = t["a_scale"], t["b_scale"]
    if scaling == "PER_ROW":
        a_scale = a_scale.view(-1, 1)
    if scaling == "PER_BLOCK":
        a_scale, b_scale = t["a_scale_by_columns"], b_scale.mT
    fast = problem.fields.get("numerics", {}).get("allow_fast_accumulation", False)
    return torch._scaled_mm(
        t["a"], t["b"], a_scale, b_scale, t.get("addend"), None, t["c"].dtype, fast
    )


def _product(problem: Problem, gemm: dict[str, Any], t: Tensors, into_c: bool) -> torch.Tensor:
    a, b, c = t["a"], t["b"], t["c"]
    if "group_ends" in t:
        return torch._grouped_mm(a, b, t["group_ends"].view(-1))
    if a.dtype == torch.int8:
        return torch._int_mm(a, b)
    if a.itemsize == 1:
        return _scaled_mm(problem, t)
    if b.dtype == torch.int8:
        return (a @ b.to(a.dtype)).mul_(t["b_scale"])
    add_product = torch.baddbmm if a.dim() == 3 else torch.addmm
    if "a2" in t:
        first = a @ b
        return add_product(first, t["a2"], t["b2"], out=first)
    if "addend" in t:
        alpha, beta = SCALARS if gemm.get("alpha_beta") else (1, 1)
        addend = t["addend"].view(-1) if gemm["addend"] == "BIAS" else t["addend"]
        return add_product(addend, a, b, alpha=alpha, beta=beta)
    return torch.matmul(a, b, out=c) if into_c else a @ b


def eager(problem: Problem, sets: list[Tensors], into_c: bool = True) -> Contestant:
    """Also sets PyTorch's TF32 switch, and adds to `sets` what PyTorch wants laid out otherwise."""
    if "conv" in problem.fields:
        return conv_peer.eager(problem)
    gemm = problem.fields["gemm"]
    tf32 = problem.fields.get("numerics", {}).get("allow_tf32", False)
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    if gemm.get("a_scaling") == "PER_BLOCK":
        for tensors in sets:
            tensors["a_scale_by_columns"] = tensors["a_scale"].mT.contiguous().mT
    activation = gemm.get("activation")
    has_plain_bias = gemm.get("addend") == "BIAS" and not {"alpha_beta", "batch"} & set(gemm)

    def run(t: Tensors) -> torch.Tensor:
        if has_plain_bias and activation in ("RELU", "GELU_TANH") and t["b"].itemsize > 1:
            return torch._addmm_activation(
                t["addend"].view(-1), t["a"], t["b"], use_gelu=activation == "GELU_TANH"
            )
        product = _product(problem, gemm, t, into_c)
        return _ACTIVATIONS[activation](product) if activation else product

    return run


def max_autotune(problem: Problem, sets: list[Tensors]) -> tuple[Contestant, float]:
    """The compiled function, and the seconds that its first call took."""
    torch.compiler.reset()
    compiled = torch.compile(
        eager(problem, sets, into_c=False), mode="max-autotune-no-cudagraphs", dynamic=False
    )
    start = time.monotonic()
    compiled(sets[0])
    torch.cuda.synchronize()
    return compiled, time.monotonic() - start
