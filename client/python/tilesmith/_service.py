"""Asks a server, or a database of the user's, for answers and estimates."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _command
from ._native import Error, Problem, as_json, describe
from ._plan import Pack, Plan, device_name

FilePath = str | os.PathLike[str]

# How long a server's target may be without a worker.
_WORKER_WAIT_SECONDS = 10


def _version_of(path: FilePath) -> tuple[int, int] | None:
    status = os.stat(path) if os.path.exists(path) else None
    return (status.st_ino, status.st_mtime_ns) if status else None


class Estimate(dict[str, Any]):
    """A tilesmith.v1.Estimate, as in its JSON. It prints as the command's table."""

    table = ""

    def __str__(self) -> str:
        return self.table


@dataclass(frozen=True)
class Service:
    """Whom to ask: a running server, or a database. With neither, the user's own database.

    `timeout` bounds each call, in seconds.
    """

    server: str | None = None
    database: FilePath | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.server is not None and self.database is not None:
            raise ValueError("server, database: give at most one of them")
        if "" in (self.server, self.database):
            raise ValueError("server, database: one is empty; give a value, or leave it out")
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError(f"timeout: {self.timeout} is no time; give seconds, above 0")

    def command(self, name: str, **options: object) -> list[str]:
        """A subcommand's arguments. Options that are None are left out."""
        options |= {"server": self.server, "db": self.database and os.fspath(self.database)}
        given = {key: value for key, value in options.items() if value is not None}
        return [name, *(f"--{key.replace('_', '-')}={value}" for key, value in given.items())]

    def tune_to_pack(
        self,
        problems: Sequence[Problem],
        path: FilePath,
        *,
        device: object = None,
        budget: float | None = None,
    ) -> list[Error | None]:
        """Tunes the problems together, and writes those that were answered to a pack.

        Returns why each has no answer, or None. If the server fails, it raises and writes nothing.
        """
        arguments = self.command(
            "tune",
            file="/dev/stdin",
            pack=os.fspath(path),
            device=device_name(device),
            budget=budget,
            wait=_WORKER_WAIT_SECONDS,
        )
        lines = "".join(as_json(problem) + "\n" for problem in problems)
        before = _version_of(path)
        output, failure = _command.run([*arguments, "--json"], lines, self.timeout)
        answers = [line for line in output.split("\n") if line]
        # The command also fails if only some problems have no answer.
        if failure and (_version_of(path) == before or len(answers) != len(problems)):
            raise failure
        errors = (json.loads(answer).get("error") for answer in answers)
        return [error and Error(error["message"], error["code"]) for error in errors]

    def tune(self, problem: Problem, *, device: object = None, budget: float | None = None) -> Plan:
        """The fastest verified kernel for the device, which is measured if the problem is new."""
        describe(problem)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "answer.pack")
            (error,) = self.tune_to_pack([problem], path, device=device, budget=budget)
            if error:
                raise error
            return Pack(path).plan(problem, device)

    def estimate(
        self,
        subject: Problem,
        *,
        target: str | None = None,
        depth: int | None = None,
        name: str = "graph",
    ) -> Estimate:
        """The cost of a problem, or of a tilesmith.v1.Graph with this name. It measures nothing."""
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, re.sub(r"\W", "_", name))
            file.write_text(as_json(subject))
            source = {"graph" if "nodes" in subject else "file": file}
            arguments = self.command("estimate", target=target, depth=depth, **source)
            result = Estimate(json.loads(_command.output_of([*arguments, "--json"], self.timeout)))
            result.table = _command.output_of(arguments, self.timeout).rstrip()
        return result


def tune(
    problem: Problem,
    *,
    device: object = None,
    server: str | None = None,
    database: FilePath | None = None,
    budget: float | None = None,
) -> Plan:
    """Service.tune, for one call."""
    return Service(server, database).tune(problem, device=device, budget=budget)


def estimate(
    subject: Problem,
    *,
    target: str | None = None,
    server: str | None = None,
    database: FilePath | None = None,
) -> Estimate:
    """Service.estimate, for one call."""
    return Service(server, database).estimate(subject, target=target)
