"""Gets answers and their plans from the `tilesmith` command."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

Answer = dict[str, Any]

_TILESMITH = Path(__file__).resolve().parents[1] / "bin" / "tilesmith"


def _loaded_cuda_folders() -> list[str]:
    """Where this process got its vendor libraries, so that plans are tuned for the same ones."""
    paths = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted({str(p.parent) for p in paths if p.name.startswith(("libcublasLt", "libcudnn"))})


class Tuner:
    """Keeps a database, a binary cache and plans in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folders = [*_loaded_cuda_folders(), *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        self._environment = os.environ | {
            "XDG_CACHE_HOME": str(folder / "cache"),
            "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
        }

    def _run(self, *words: str | Path, check: bool = True) -> str:
        command = [_TILESMITH, *words, "--db", self._folder / "results.db"]
        return subprocess.run(
            command, env=self._environment, stdout=subprocess.PIPE, text=True, check=check
        ).stdout

    def tune(self, shapes: Path, *options: str) -> list[Answer]:
        """One answer per problem, in the file's order. One that failed holds an "error"."""
        words = ("--device", "cuda:0", "--json", *options)
        lines = self._run("tune", "--file", shapes, *words, check=False)
        answers = [json.loads(line) for line in lines.splitlines()]
        parts = [part["answer"] for answer in answers for part in answer.get("intervals", [])]
        ids = {answer["plan_id"] for answer in answers + parts if answer.get("plan_id")}
        if not ids:
            raise RuntimeError(f"no problem of {shapes} was answered")
        self._run("plan", *ids, "--output", self._folder / "plans")
        return answers

    def executable(self, answer: Answer) -> bytes:
        if "error" in answer:
            raise RuntimeError(answer["error"]["message"])
        return (self._folder / "plans" / f"{answer['plan_id']}.plan").read_bytes()
