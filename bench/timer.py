"""The one timer of all contestants. It shares nothing with the tuner's."""

import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from operands import Tensors

# Enqueues one launch on the current stream, and returns its output, or several by name.
Contestant = Callable[[Tensors], Any]

_SAMPLE_US = 1000
# Each sample is followed by a rest this many times as long. Without it, large products run into the
# power limit, and the same kernel reads a tenth faster or slower depending on its place in a round.
_REST = 2


class _Graph:
    """Whole cycles through the operand sets."""

    def __init__(self, contestant: Contestant, sets: list[Tensors], cycles: int) -> None:
        self.launches = cycles * len(sets)
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        stream.synchronize()
        self._graph.capture_begin()
        # Outputs that a contestant allocates are kept for a cycle, so that they rotate too.
        outputs = {}
        try:
            for launch in range(self.launches):
                outputs[launch % len(sets)] = contestant(sets[launch % len(sets)])
        finally:
            self._graph.capture_end()

    def sample_us(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The stream is held while the graph is submitted, so that the host's delay does not count.
        torch.cuda._sleep(400_000)
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        milliseconds = float(start.elapsed_time(end))
        time.sleep(_REST * milliseconds / 1000)
        return milliseconds * 1000 / self.launches


def time_interleaved(
    contestants: dict[str, Contestant], sets: list[Tensors], rounds: int
) -> dict[str, float]:
    """Each one's median microseconds per launch, over rounds in shuffled order.

    The current stream must not be the default one.
    """
    graphs = {}
    for name, contestant in contestants.items():
        contestant(sets[0])
        graph = _Graph(contestant, sets, 1)
        graph.sample_us()
        cycles = math.ceil(_SAMPLE_US / (max(graph.sample_us(), 1) * len(sets)))
        graphs[name] = graph if cycles == 1 else _Graph(contestant, sets, cycles)
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    order = list(graphs)
    shuffler = random.Random(0)
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        for name in order:
            samples[name].append(graphs[name].sample_us())
    return {name: statistics.median(times[1:]) for name, times in samples.items()}
