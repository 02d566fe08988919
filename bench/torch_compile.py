"""Times torch.compile with the plug-in and without: building, a GPT-2 step and Llama decoding.

It needs the installed wheel and this checkout. Each case runs in a fresh process with empty caches,
and is checked against eager.
"""

import argparse
import contextlib
import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent / "client/python/examples"))

import llama_decode as llama
import torch
from llama_decode import BF16, DEVICE, difference
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

import tilesmith
import tilesmith.torch
from tilesmith._command import PROGRAM

Row = dict[str, Any]


@dataclass(frozen=True)
class Gpt2Sizes:
    batch: int = 4
    length: int = 1024
    width: int = 768
    heads: int = 12
    vocabulary: int = 50257
    layers: int = 2

    def flops(self) -> int:
        """Of all products and attention in a training step, counted dense."""
        tokens = self.batch * self.length
        weights = self.width * (12 * self.width * self.layers + self.vocabulary)
        return 6 * tokens * weights + 14 * tokens * self.length * self.width * self.layers


class Gpt2Block(nn.Module):
    def __init__(self, sizes: Gpt2Sizes) -> None:
        super().__init__()
        width, self.heads = sizes.width, sizes.heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):
    def __init__(self, sizes: Gpt2Sizes) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(sizes.vocabulary, sizes.width))
        self.positions = nn.Parameter(0.02 * torch.randn(sizes.length, sizes.width))
        blocks = (Gpt2Block(sizes) for _ in range(sizes.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(sizes.width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.body(nn.functional.embedding(tokens, self.words) + self.positions)
        logits = nn.functional.linear(x, self.words).flatten(0, 1)
        return nn.functional.cross_entropy(logits.float(), tokens.roll(-1, 1).flatten())


class PlainCache(nn.Module):
    """The stock attention kernels get each sequence's tokens in one piece."""

    def __init__(self, keys: Tensor, values: Tensor, attend: Callable[..., Tensor]) -> None:
        super().__init__()
        self.keys, self.values = nn.Buffer(keys.clone()), nn.Buffer(values.clone())
        self.last = nn.Buffer(torch.tensor([keys.shape[2] - 1], device=DEVICE))
        self.attend = attend

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.keys[:, :, self.last], self.values[:, :, self.last] = k, v
        return self.attend(q, self.keys, self.values, enable_gqa=True)


def seconds(work: Callable[[], object], times: int = 1) -> float:
    device = torch.get_device_module(DEVICE)
    device.synchronize()
    start = time.perf_counter()
    for _ in range(times):
        work()
    device.synchronize()
    return (time.perf_counter() - start) / times


def step_us(step: Callable[[], object]) -> float:
    seconds(step, 5)
    return 1e6 * statistics.median(seconds(step, 20) for _ in range(15))


def train(small: bool, mode: str, source: Row | None) -> Row:
    sizes = Gpt2Sizes(2, 32, 32, 2, 101, 1) if small else Gpt2Sizes()
    torch.manual_seed(0)
    model = Gpt2(sizes).to(**BF16)
    tokens = torch.randint(sizes.vocabulary, (sizes.batch, sizes.length), device=DEVICE)

    def step(forward: Callable[[Tensor], Tensor]) -> list[Tensor]:
        torch.compiler.cudagraph_mark_step_begin()
        loss = forward(tokens)
        return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]

    expected = step(model)
    if source is not None:
        tilesmith.torch.enable(**source, strict=True)
    compiled = torch.compile(model, mode=mode, fullgraph=True)
    row: Row = {"compile_s": seconds(lambda: step(compiled))}
    row["step_us"] = step_us(lambda: step(compiled))
    row["difference"] = max(map(difference, step(compiled), expected))
    if source is not None:
        tuned = [one for one in tilesmith.torch.report() if one.source == "MEASURED"]
        row["flops_share"] = sum(one.flops for one in tuned) / sizes.flops()
        row["measured_now"] = len({one.problem for one in tuned if not one.cached})
    return row


def decode(small: bool, mode: str, attention: str, database: Path, batches: list[int]) -> Row:
    """Microseconds for each batch size."""
    sdpa = nn.functional.scaled_dot_product_attention
    attend = flex_attention if attention == "flex" else sdpa
    if attention == "tilesmith":
        tilesmith.torch.enable(database=database, strict=True)
    row = {}
    for batch in batches:
        torch.compiler.reset()
        cache = (
            llama.PagedCache if attention == "tilesmith" else lambda k, v: PlainCache(k, v, attend)
        )
        model, x = llama.build(llama.SMALL if small else llama.Sizes(), batch, cache)
        backend = getattr(SDPBackend, attention.upper() + "_ATTENTION", None)
        with sdpa_kernel(backend) if backend else contextlib.nullcontext():
            step = llama.as_graph(torch.compile(model, mode=mode, fullgraph=True), x)
            row[str(batch)] = step_us(step)
            actual = step()
        difference(actual, model(x))
    return row


def launch(database: Path) -> Row:
    """The host's time for a launch. The C API's figure includes a call through ctypes."""
    problem = {"gemm": {"m": 16, "n": 64, "k": 64, "dtype": "BF16"}}
    plan = tilesmith.tune(problem, database=database)
    a, b, c = (torch.randn(shape, **BF16) for shape in ((16, 64), (64, 64), (16, 64)))
    workspace = torch.zeros(plan.workspace()[0], dtype=torch.uint8, device=DEVICE)
    operands = (ctypes.c_void_p * 3)(a.data_ptr(), b.data_ptr(), c.data_ptr())
    arguments = (operands, 3, None, 0, None, 0, workspace.data_ptr(), len(workspace), None)

    def host_us(work: Callable[[], object]) -> float:
        # Few enough that the device's queue never fills.
        def burst() -> float:
            seconds(work)
            start = time.perf_counter()
            for _ in range(200):
                work()
            return (time.perf_counter() - start) / 200

        return 1e6 * statistics.median(burst() for _ in range(15))

    return {
        "c_us": host_us(lambda: plan._launch(plan._handle, *arguments)),
        "python_us": host_us(lambda: plan(a, b, out=c)),
    }


def fresh(name: str, case: Callable[..., Row], *arguments: object) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        for cache in (
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "XDG_CACHE_HOME",
            "CUDA_CACHE_PATH",
        ):
            os.environ[cache] = str(Path(scratch, cache))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row = pool.submit(case, *arguments).result()
    print(json.dumps({"case": name, **row}), flush=True)
    return row


@contextlib.contextmanager
def serving(database: Path) -> Iterator[str]:
    """A server with no worker, so nothing can be measured."""
    address = f"unix:{database}.listening"
    command = [str(PROGRAM), "serve", f"--db={database}", f"--listen={address}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        if not any("Serving" in line for line in server.stderr or ()):
            raise RuntimeError("the server did not start")
        try:
            yield address
        finally:
            server.terminate()


def meets(what: str, figure: float, least: float = 0, most: float = float("inf")) -> bool:
    met = least <= figure <= most
    goal = f"at least {least}" if least else f"at most {most}"
    print(f"{'met' if met else 'MISSED':6}  {what}: {figure:.3g} ({goal})", file=sys.stderr)
    return met


def training_goals(small: bool, database: Path) -> list[bool]:
    cold = fresh("tilesmith cold", train, small, "default", {"database": database})
    with serving(database) as address:
        warm = fresh("tilesmith warm", train, small, "default", {"server": address})
        graphed = fresh("tilesmith graphs", train, small, "reduce-overhead", {"server": address})
    modes = ("default", "reduce-overhead", "max-autotune")
    stock = {mode: fresh(f"stock {mode}", train, small, mode, None) for mode in modes}
    fastest = min(row["step_us"] for row in stock.values())
    return [
        meets("share of FLOPs on measured plans", cold["flops_share"], least=0.9),
        meets(
            "cold compile over max-autotune's",
            cold["compile_s"] / stock["max-autotune"]["compile_s"],
            most=0.2,
        ),
        meets(
            "warm compile over the default's",
            warm["compile_s"] / stock["default"]["compile_s"],
            most=1.2,
        ),
        meets("problems measured when warm", warm["measured_now"], most=0),
        meets(
            "speed of the training step",
            fastest / min(warm["step_us"], graphed["step_us"]),
            least=1,
        ),
    ]


def decoding_goals(small: bool, database: Path) -> list[bool]:
    batches = [1, 8, 32]
    ours = fresh("decode tilesmith", decode, small, "default", "tilesmith", database, batches)
    stock = [
        fresh(f"decode {mode} {attention}", decode, small, mode, attention, database, batches)
        for mode in ("default", "max-autotune-no-cudagraphs")
        for attention in (("flash", "cudnn", "flex") if DEVICE == "cuda" else ("flash",))
    ]
    speeds = [min(row[batch] for row in stock) / ours[batch] for batch in ours]
    return [meets("mean speed of decoding", statistics.geometric_mean(speeds), least=1.08)]


def launching_goals(small: bool, database: Path) -> list[bool]:
    return [meets("host us per launch", fresh("launch", launch, database)["c_us"], most=5)]


def main() -> int:
    parts = {"train": training_goals, "decode": decoding_goals, "launch": launching_goals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--small", action="store_true", help="sizes that suit a CPU")
    options = parser.parse_args()
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {device}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        goals = [parts[name](options.small, Path(scratch, f"{name}.db")) for name in options.parts]
    return 0 if all(map(all, goals)) else 1


if __name__ == "__main__":
    sys.exit(main())
