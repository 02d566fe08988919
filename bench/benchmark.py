"""Times Tilesmith's answers for a shapes file beside their peers, interleaved, on cuda:0."""

import argparse
import csv
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import native

# isort: split

import cublaslt_peer
import torch
import torch_peer
from answers import Answer, Tuner
from operands import SCALARS, Tensors, make_sets
from timer import Contestant, time_interleaved

Row = dict[str, Any]

# The most by which our output's norm may differ from PyTorch's, which has its own rounding.
_MOST_DIFFERENCE = 0.02


def _contestant(problem: native.Problem, plan: native.Plan) -> Contestant:
    workspace = torch.zeros(plan.workspace_bytes, dtype=torch.uint8, device="cuda")

    def launch(tensors: Tensors) -> torch.Tensor:
        pointers = [tensors[operand.name].data_ptr() for operand in problem.operands]
        stream = torch.cuda.current_stream().cuda_stream
        plan.launch(pointers, SCALARS, workspace.data_ptr(), stream)
        return tensors[problem.output]

    return launch


def _check(problem: native.Problem, ours: Contestant, peer: Contestant, tensors: Tensors) -> None:
    expected = peer(tensors).to(torch.float32, copy=True)
    tensors[problem.output].zero_()
    difference = float((ours(tensors).float() - expected).norm() / expected.norm())
    if not difference <= _MOST_DIFFERENCE:
        raise RuntimeError(f"{problem.name}: our output differs from PyTorch's by {difference:.3g}")


def _plan_at(tuner: Tuner, answer: Answer, problem: native.Problem) -> native.Plan:
    """The plan that serves the problem. A range's answer has one for each interval."""
    for interval in answer.get("intervals", []):
        bounds = interval["range"]
        size = int(problem.fields["gemm"].get(bounds["size"], 1))
        if int(bounds["min"]) <= size <= int(bounds.get("max", size)):
            return native.Plan(tuner.executable(interval["answer"]), size)
    return native.Plan(tuner.executable(answer))


def _measure(
    problem: native.Problem, plans: dict[str, native.Plan], options: argparse.Namespace
) -> Row:
    row: Row = {}
    sets = make_sets(problem)
    contestants = {name: _contestant(problem, plan) for name, plan in plans.items()}
    contestants["torch"] = torch_peer.eager(problem, sets)
    for name in plans:
        _check(problem, contestants[name], contestants["torch"], sets[0])
    if options.inductor:
        contestants["inductor"], row["inductor_tune_s"] = torch_peer.max_autotune(problem, sets)
    # Timing all of cuBLASLt's candidates to the end would favour the luckiest.
    candidates = {str(i): c for i, c in enumerate(cublaslt_peer.candidates(problem))}
    if candidates:
        times = time_interleaved(candidates, sets, rounds=3)
        contestants["lt_best"] = candidates[min(times, key=times.__getitem__)]
    times = time_interleaved(contestants, sets, options.rounds)
    return row | {f"{name}_us": round(us, 3) for name, us in times.items()}


def _classes(shapes: Path) -> dict[str, str]:
    with shapes.open(encoding="utf-8-sig", newline="") as file:
        return {row.get("name", ""): row.get("class") or "all" for row in csv.DictReader(file)}


def _summarise(rows: list[Row]) -> None:
    for row in rows:
        row["peer_us"] = min(row["torch_us"], row.get("lt_best_us", row["torch_us"]))
    columns = sorted({key for row in rows for key in row if key.endswith("_us")} - {"tilesmith_us"})
    groups = {row["class"]: [r for r in rows if r["class"] == row["class"]] for row in rows}
    groups["all but unaligned"] = [row for row in rows if row["class"] != "unaligned"]
    groups["all"] = rows
    print(f"\n{torch.cuda.get_device_name()}: geometric mean of each time over Tilesmith's")
    print(f"{'class':20}" + "".join(f"{column.removesuffix('_us'):>12}" for column in columns))
    for name, members in groups.items():
        ratios = [[r[c] / r["tilesmith_us"] for r in members if c in r] for c in columns]
        cells = [f"{statistics.geometric_mean(each):.3f}" if each else "-" for each in ratios]
        print(f"{name:20}" + "".join(f"{cell:>12}" for cell in cells))
    print(f"median tune: {statistics.median(row['tune_s'] for row in rows):.2f} s")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path)
    parser.add_argument("--output", type=Path, help="write a line of JSON per problem here")
    parser.add_argument("--folder", type=Path, help="keep the databases here; default: start empty")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--inductor", action="store_true", help="also time max-autotune")
    parser.add_argument("--family", help="also time this family's own winners")
    parser.add_argument("--again", action="store_true", help="also time a second, cold tuning")
    parser.add_argument("--exhaustive", action="store_true", help="also time exhaustive searches")
    parser.add_argument("--ranges", type=Path, help="also time this file's ranges, row for row")
    return parser.parse_args()


def _run(options: argparse.Namespace, folder: Path) -> None:
    problems = native.read_shapes(options.shapes)
    classes = _classes(options.shapes)
    tuner = Tuner(folder / "first")
    entries = {"tilesmith": (tuner, tuner.tune(options.shapes))}
    if options.family:
        entries[options.family] = (tuner, tuner.tune(options.shapes, "--families", options.family))
    for name, shapes, words in (
        ("again", options.shapes, []),
        ("exhaustive", options.shapes, ["--exhaustive", "--budget", "600"]),
        ("ranges", options.ranges, []),
    ):
        if getattr(options, name):
            other = Tuner(folder / name)
            entries[name] = (other, other.tune(shapes, *words))
    rows = []
    with (options.output or Path(os.devnull)).open("w") as output:
        for i, problem in enumerate(problems):
            answer = entries["tilesmith"][1][i]
            plans = {
                name: _plan_at(t, answers[i], problem) for name, (t, answers) in entries.items()
            }
            row = {"name": problem.name, "class": classes.get(problem.name, "all")}
            row |= _measure(problem, plans, options)
            row |= {"stored_us": answer["latency"]["us"], "tune_s": answer["tune_seconds"]}
            rows.append(row | {"config": answer["config"]})
            print(json.dumps(rows[-1]), file=output, flush=True)
            times = (f"{k[:-3]} {v:.2f}" for k, v in rows[-1].items() if k.endswith("_us"))
            print(f"{ascii(problem.name)[1:-1]:26}", *times, flush=True)
    _summarise(rows)


def main() -> None:
    options = _parse()
    with tempfile.TemporaryDirectory() as scratch, torch.cuda.stream(torch.cuda.Stream()):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/inductor"
        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/triton"
        _run(options, options.folder or Path(scratch))


if __name__ == "__main__":
    main()
