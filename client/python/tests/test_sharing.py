"""Caches, outages and packs, each step in a fresh process."""

import json
import os
import signal
import warnings
from dataclasses import dataclass

import pytest
import torch
from samples import check, random


@dataclass
class Run:
    # By problem.
    kernels: dict
    measured: bool
    from_cache: bool
    warnings: list


def train(cache, rows=8, save_to=None, **options):
    import tilesmith.torch

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    tilesmith.torch.enable(**options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check(torch.mm, random(rows, 16, grad=True), random(16, 24, grad=True))
        except Exception as error:
            return str(error)
    if save_to:
        tilesmith.torch.save_pack(save_to)
    report = tilesmith.torch.report()
    return Run(
        {one.problem: one.kernel for one in report if one.kernel},
        any(one.kernel and not one.cached for one in report),
        torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"] == 0,
        [str(one.message) for one in caught if "Tilesmith" in str(one.message)],
    )


@pytest.fixture
def run(processes, tmp_path):
    return lambda cache="cache", **rest: processes.submit(train, tmp_path / cache, **rest).result()


def test_eight_processes_tune_each_problem_once(processes, tmp_path):
    import tilesmith

    database = tmp_path / "shared.db"
    tasks = [processes.submit(train, tmp_path / f"{i % 4}", database=database) for i in range(8)]
    first, *others = (task.result() for task in tasks)
    assert len(first.kernels) == 3
    assert [(one.kernels, one.warnings) for one in others] == [(first.kernels, [])] * 7
    listing = tilesmith._command.output_of(
        ["results", f"--db={database}", "--measurements", "--json"]
    )
    results = [json.loads(line) for line in listing.splitlines()]
    assert len(results) == 3
    for result in results:
        configs = [json.dumps(one["config"]) for one in result["measurements"]]
        assert 0 < len(configs) == len(set(configs))


def test_an_outage_a_recovery_and_restarts_on_a_warm_cache(run, command, tmp_path):
    address = f"unix:{tmp_path}/socket"
    down = run(server=address)
    assert down.kernels == {}
    assert ["no server answers" in one for one in down.warnings] == [True]

    database = tmp_path / "served.db"
    server = command("serve", "--db", database, "--listen", address, until="Serving")
    command("worker", "--db", database, until="Working")
    up = run(server=address)
    assert (len(up.kernels), up.measured, up.from_cache, up.warnings) == (3, True, False, [])
    assert run(server=address) == Run(up.kernels, measured=False, from_cache=True, warnings=[])

    server.send_signal(signal.SIGSTOP)
    slow = run(server=address, timeout=0.5)
    assert (slow.kernels, slow.from_cache) == (up.kernels, True)
    assert ["within 0.5 s" in one for one in slow.warnings] == [True]


def test_a_fresh_process_runs_from_a_pack_with_the_database_deleted(run, tmp_path):
    pack = tmp_path / "model.pack"
    tuned = run(database=tmp_path / "gone.db", save_to=pack)
    for file in tmp_path.glob("gone.db*"):
        file.unlink()
    packed = run("another", pack=pack, strict=True)
    assert (packed.kernels, packed.warnings) == (tuned.kernels, [])
    assert not list(tmp_path.glob("gone.db*"))

    missed = run(pack=pack, rows=9)
    assert (missed.kernels, len(missed.warnings)) == ({}, 1)
    assert "strict mode has no kernel for gemm 9x24x16" in run(pack=pack, rows=9, strict=True)
