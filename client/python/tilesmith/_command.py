"""Runs the `tilesmith` command, which does all the talking to servers.

So the caller's process holds no gRPC, database or worker, and may fork.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ._native import DEADLINE_EXCEEDED, HOME, Error

PROGRAM = HOME / "bin/tilesmith"


def _environment() -> dict[str, str]:
    """Makes a worker measure with the CUDA libraries that this process will launch with."""
    mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
    folders = re.findall(r" (/.*)/lib(?:cublasLt|cudnn|nvrtc)\.so", mapped)
    # Where pip puts them.
    folders += [str(lib) for root in sys.path if root for lib in Path(root).glob("nvidia/*/lib")]
    folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    if not folders:
        return dict(os.environ)
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(dict.fromkeys(folders))}


def run(
    arguments: Sequence[str], stdin: str = "", timeout: float | None = None
) -> tuple[str, Error | None]:
    """Returns what the command printed, and why it failed if it did."""
    try:
        result = subprocess.run(
            [PROGRAM, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            env=_environment(),
        )
    except subprocess.TimeoutExpired:
        late = f"no answer came within {timeout} s; the jobs stay queued, so ask again"
        return "", Error(late, DEADLINE_EXCEEDED)
    if result.returncode == 0:
        return result.stdout, None
    reasons = re.findall("^error: (.*)", result.stderr, re.MULTILINE)
    ending = f"`tilesmith {arguments[0]}` ended with status {result.returncode}: {result.stderr}"
    return result.stdout, Error("; ".join(reasons) or ending.strip())


def output_of(arguments: Sequence[str], timeout: float | None = None) -> str:
    output, failure = run(arguments, timeout=timeout)
    if failure:
        raise failure
    return output


def main() -> None:
    os.execve(PROGRAM, ["tilesmith", *sys.argv[1:]], _environment())
