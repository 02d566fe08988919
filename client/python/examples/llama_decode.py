"""Decodes a token with Llama-8B-sized layers over a paged cache, on tuned kernels.

Weights and cache are random. On a GPU the step is replayed as a CUDA graph.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import tilesmith.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BF16 = {"dtype": torch.bfloat16, "device": DEVICE}
PAGE_SIZE = 64


@dataclass(frozen=True)
class Sizes:
    layers: int = 4
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    mlp: int = 14336
    # Tokens in each sequence, the new one included.
    length: int = 2048

    @property
    def width(self) -> int:
        return self.heads * self.head_size


SMALL = Sizes(layers=1, heads=4, kv_heads=2, head_size=16, mlp=128, length=100)


class PagedCache(nn.Module):
    """One layer's keys and values. Each sequence's pages lie anywhere in the pool."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        """Takes the tokens so far, as [batch, heads, tokens, size]."""
        super().__init__()
        batch, _, length, _ = keys.shape
        pages = math.ceil(length / PAGE_SIZE)
        order = torch.randperm(batch * pages, device=DEVICE)
        self.table = nn.Buffer(order.view(batch, pages).int())
        self.lengths = nn.Buffer(torch.full([batch], length, dtype=torch.int32, device=DEVICE))

        def scatter(tokens: Tensor) -> Tensor:
            padded = nn.functional.pad(tokens, (0, 0, 0, -length % PAGE_SIZE))
            in_order = padded.unflatten(2, (pages, PAGE_SIZE)).transpose(1, 2).flatten(0, 1)
            return in_order[order.argsort()].contiguous()

        self.keys, self.values = nn.Buffer(scatter(keys)), nn.Buffer(scatter(values))

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores each sequence's last token, and attends to them all."""
        last = self.lengths.long() - 1
        page = self.table.gather(1, last[:, None] // PAGE_SIZE)[:, 0]
        self.keys[page, :, last % PAGE_SIZE] = k[:, :, 0]
        self.values[page, :, last % PAGE_SIZE] = v[:, :, 0]
        return tilesmith.torch.paged_attention(q, self.keys, self.values, self.table, self.lengths)


class Layer(nn.Module):
    def __init__(self, sizes: Sizes, cache: nn.Module) -> None:
        super().__init__()
        self.heads = [sizes.heads, sizes.kv_heads, sizes.kv_heads]
        self.cache = cache
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(sizes.width, **BF16) for _ in range(2))
        self.qkv = nn.Linear(sizes.width, sum(self.heads) * sizes.head_size, bias=False, **BF16)
        self.out = nn.Linear(sizes.width, sizes.width, bias=False, **BF16)
        self.gate_up = nn.Linear(sizes.width, 2 * sizes.mlp, bias=False, **BF16)
        self.down = nn.Linear(sizes.mlp, sizes.width, bias=False, **BF16)
        steps = torch.arange(0, sizes.head_size, 2, device=DEVICE) / sizes.head_size
        angles = ((sizes.length - 1) * 500_000**-steps).repeat(2)
        self.cos, self.sin = nn.Buffer(angles.cos().bfloat16()), nn.Buffer(angles.sin().bfloat16())

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).view(len(x), sum(self.heads), 1, -1)
        q, k, v = heads.split(self.heads, 1)
        x = x + self.out(self.cache(self.rotate(q), self.rotate(k), v).flatten(1))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


def build(
    sizes: Sizes, batch: int, cache: Callable[[Tensor, Tensor], nn.Module] = PagedCache
) -> tuple[nn.Module, Tensor]:
    """The layers and their input."""
    torch.manual_seed(0)
    shape = (2, batch, sizes.kv_heads, sizes.length, sizes.head_size)
    layers = [Layer(sizes, cache(*torch.randn(shape, **BF16))) for _ in range(sizes.layers)]
    return nn.Sequential(*layers).requires_grad_(False), torch.randn(batch, sizes.width, **BF16)


def as_graph(model: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], Tensor]:
    """A step that reads `x` where it lies. The first call comes before the capture, and tunes."""
    model(x)
    if DEVICE == "cpu":
        return lambda: model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(x)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


def difference(actual: Tensor, expected: Tensor) -> float:
    """Relative to the norm. It raises if that is more than bf16's roundings explain."""
    share = float((actual.float() - expected.float()).norm() / expected.float().norm())
    if not share < 0.03:
        raise RuntimeError(f"a result differs from eager's by {share:.3g} of its norm")
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--server", help="default: your own database")
    parser.add_argument("--small", action="store_true", help="sizes that suit a CPU")
    options = parser.parse_args()

    tilesmith.torch.enable(options.server)
    model, x = build(SMALL if options.small else Sizes(), options.batch)
    step = as_graph(torch.compile(model, fullgraph=True), x)
    print(tilesmith.torch.report())
    print(f"The output differs from eager's by {difference(step(), model(x)):.2%}")


if __name__ == "__main__":
    main()
