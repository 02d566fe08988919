"""Fits a family's correction to the output of `sweep features`, and prints its weights."""

import argparse
import itertools
import sys
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float32]
Layers: TypeAlias = list[list[Array]]

_WIDTHS = (48, 24)
_STEPS = 24000
_BATCH = 256
_DECAY = 1.0
# What starting and ending a graph adds to one sample.
_GRAPH_US = 5


def _forward(layers: Layers, inputs: Array) -> list[Array]:
    """The inputs of every layer, then the output."""
    values = [inputs]
    for index, (biases, weights) in enumerate(layers):
        sums = values[-1] @ weights + biases
        values.append(sums if index == len(layers) - 1 else np.maximum(sums, 0))
    return values


def _fit(features: Array, wanted: Array, shares: Array) -> Layers:
    """AdamW on a Huber loss. The returned layers take features as they are."""
    random = np.random.default_rng(0)
    middle, spread = features.mean(0), features.std(0) + 0.1
    inputs = (features - middle) / spread
    layers = [
        [np.zeros(after, np.float32), random.normal(0, before**-0.5, (before, after)).astype("f")]
        for before, after in itertools.pairwise((inputs.shape[1], *_WIDTHS, 1))
    ]
    layers[-1][1] *= 0
    means = [[np.zeros_like(part) for part in layer] for layer in layers]
    squares = [[np.zeros_like(part) for part in layer] for layer in layers]
    batches = random.choice(len(inputs), (_STEPS, _BATCH), p=shares / shares.sum())
    for step, batch in enumerate(batches):
        values = _forward(layers, inputs[batch])
        slope = np.clip(values[-1] - wanted[batch, None], -0.02, 0.02)
        rate = 3e-3 * min(step / 500, 1 - step / _STEPS)
        for index in reversed(range(len(layers))):
            gradients = (slope.sum(0), values[index].T @ slope)
            slope = (slope @ layers[index][1].T) * (values[index] > 0)
            for part, gradient in enumerate(gradients):
                means[index][part] += 0.1 * (gradient - means[index][part])
                squares[index][part] += 0.01 * (gradient**2 - squares[index][part])
                change = means[index][part] / (np.sqrt(squares[index][part]) + 1e-6)
                layers[index][part] -= rate * (change + _DECAY * part * layers[index][part])
    layers[0][1] /= spread[:, None]
    layers[0][0] -= middle @ layers[0][1]
    return layers


def _score(label: str, problems: Array, times: Array, predicted: Array) -> None:
    """How far the fastest of the model's first picks is from the fastest measured."""
    ranked = [times[problems == p][np.argsort(predicted[problems == p])] for p in set(problems)]
    behind = {n: np.mean([t[:n].min() / t.min() - 1 for t in ranked]) for n in (1, 10, 40)}
    picks = ", ".join(f"best of {n}: {share:+.1%}" for n, share in behind.items())
    print(
        f"{label}: mean error {np.abs(predicted / times - 1).mean():.1%}; {picks}", file=sys.stderr
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features")
    parser.add_argument("--folds", type=int, default=0, help="score on held-out problems instead")
    options = parser.parse_args()
    table = np.loadtxt(options.features, dtype=np.float32)
    problems, estimates, features = table[:, 0], table[:, 3], table[:, 4:]
    times = table[:, 1] - _GRAPH_US / table[:, 2]
    wanted = np.log(times / estimates)
    # Every problem counts the same, and within one its fast configs count most.
    shares = np.zeros(len(times))
    for problem in set(problems):
        closeness = (times[problems == problem].min() / times[problems == problem]) ** 4
        shares[problems == problem] = closeness / closeness.sum()
    _score("analytic", problems, times, estimates)
    if options.folds > 0:
        predicted = estimates.copy()
        for fold in range(options.folds):
            out = problems % options.folds == fold
            layers = _fit(features[~out], wanted[~out], shares[~out])
            predicted[out] *= np.exp(_forward(layers, features[out])[-1][:, 0])
        _score("held out", problems, times, predicted)
        return
    for biases, weights in _fit(features, wanted, shares):
        print(*weights.shape)
        np.savetxt(sys.stdout, np.vstack([biases, weights]), fmt="%.4f")


if __name__ == "__main__":
    main()
