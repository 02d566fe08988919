"""The package's build backend. As a program, it writes the wheel to dist/.

The wheel holds the command, the C library and the libraries that those link. Each of the last gets
a name of its own, and so does every symbol that the C library could take from one. So nothing
clashes with a protobuf, Abseil, OpenSSL or C++ runtime that a process loads before or after it.
"""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PREFIX = Path(os.environ.get("TILESMITH_ENV") or ROOT / ".env").resolve()
TAG = "py3-none-manylinux_2_28_x86_64"
LIMIT_MIB = 20

METADATA = """\
Metadata-Version: 2.1
Name: tilesmith
Version: {version}
Summary: Tuned GPU kernels and cost estimates, with a plug-in for torch.compile
Requires-Python: >=3.10
"""
WHEEL = f"Wheel-Version: 1.0\nGenerator: tilesmith\nRoot-Is-Purelib: false\nTag: {TAG}\n"
ENTRY_POINTS = "[console_scripts]\ntilesmith = tilesmith._command:main\n"


def output_of(*command: str | Path) -> str:
    environment = {**os.environ, "LD_LIBRARY_PATH": "", "LD_PRELOAD": ""}
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def tool(name: str) -> Path:
    return PREFIX / "bin" / f"x86_64-conda-linux-gnu-{name}"


def libraries_of(file: Path) -> dict[str, Path]:
    """Those that come from the environment. The unwinder must be the process's one and only."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", file))
    return {
        name: Path(path)
        for name, path in found
        if Path(path).resolve().is_relative_to(PREFIX) and not name.startswith("libgcc_s.")
    }


def symbols_of(file: Path) -> set[str]:
    listing = output_of(tool("nm"), "--dynamic", "--defined-only", "--format=posix", file)
    rows = (line.split() for line in listing.splitlines())
    # Absolute symbols are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"}


def add_native_files(package: Path, renames: Path) -> None:
    first_build = not (ROOT / "bazel-bin").exists()
    output_of(ROOT / "bazelw", "build", "//client/cli:tilesmith", "//client/c:libtilesmith.so")
    if first_build:
        # pip is about to delete its clone.
        output_of(ROOT / "bazelw", "shutdown")
    command = ROOT / "bazel-bin/client/cli/tilesmith"
    library = ROOT / "bazel-bin/client/c/libtilesmith.so"

    in_process = libraries_of(library)
    symbols = set().union(*map(symbols_of, in_process.values()))
    renames.write_text("".join(f"{symbol} ts{symbol}\n" for symbol in sorted(symbols)))
    linked = libraries_of(command) | in_process
    names = {name: "libtilesmith-" + name.removeprefix("lib") for name in linked}
    replacements = [word for pair in names.items() for word in ("--replace-needed", *pair)]
    files = {"bin/tilesmith": command, "lib/libtilesmith.so": library}
    files |= {f"lib/{names[name]}": path for name, path in linked.items()}

    for name, source in files.items():
        copy = package / name
        copy.parent.mkdir(exist_ok=True)
        output_of(tool("strip"), "--strip-unneeded", "-o", copy, source)
        copy.chmod(0o755)
        soname = ["--set-soname", copy.name] if name.startswith("lib/") else []
        # patchelf does one kind of job in a run.
        for job in (
            [*soname, *replacements],
            ["--force-rpath", "--set-rpath", "$ORIGIN/../lib"],
            ["--rename-dynamic-symbols", str(renames)],
        ):
            output_of(PREFIX / "bin/patchelf", *job, copy)
    (package / "include").mkdir()
    shutil.copy(ROOT / "client/c/tilesmith.h", package / "include")


def write_archive(tree: Path, record: str, wheel: Path) -> None:
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(filter(Path.is_file, tree.rglob("*"))):
            name, contents = file.relative_to(tree), file.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
            lines.append(f"{name},sha256={digest.decode()},{len(contents)}\n")
            archive.write(file, name)
        archive.writestr(record, "".join(lines) + f"{record},,\n")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    (version,) = re.findall('__version__ = "(.*)"', (HERE / "tilesmith/__init__.py").read_text())
    wheel = Path(wheel_directory, f"tilesmith-{version}-{TAG}.whl")
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        package, about = tree / "tilesmith", tree / f"tilesmith-{version}.dist-info"
        shutil.copytree(HERE / "tilesmith", package, ignore=shutil.ignore_patterns("__pycache__"))
        add_native_files(package, Path(scratch, "renames"))
        about.mkdir()
        (about / "METADATA").write_text(METADATA.format(version=version))
        (about / "WHEEL").write_text(WHEEL)
        (about / "entry_points.txt").write_text(ENTRY_POINTS)
        archive = Path(scratch, wheel.name)
        write_archive(tree, f"{about.name}/RECORD", archive)
        if (mib := archive.stat().st_size >> 20) >= LIMIT_MIB:
            raise RuntimeError(f"the wheel would take {mib} MiB; its limit is {LIMIT_MIB} MiB")
        wheel.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(archive, wheel)
    return wheel.name


if __name__ == "__main__":
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "dist")
    print(directory / build_wheel(str(directory)))
