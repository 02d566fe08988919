"""Gives torch.compile its matrix products and attention from Tilesmith. See docs/pytorch.md."""

import os
from typing import Any

from torch._inductor import config

from .._native import library
from .._service import FilePath, Service
from . import _operators
from ._estimate import estimate, export_graph
from ._operators import paged_attention
from ._pass import Pass, is_enabled
from ._report import Operation, Report
from ._source import PackSource, ServiceSource, Source

__all__ = [
    "Operation",
    "Report",
    "aoti_options",
    "disable",
    "enable",
    "estimate",
    "export_graph",
    "paged_attention",
    "report",
    "save_pack",
]


def enable(
    server: str | None = None,
    *,
    database: FilePath | None = None,
    pack: FilePath | None = None,
    strict: bool = False,
    timeout: float = 300,
) -> None:
    """Makes later compilations use tuned kernels. Set any post-grad pass of your own first.

    They come from a server, a database or a pack, or else from the user's own database. With
    `strict`, a problem with no answer is an error, where otherwise it keeps its stock kernel.
    `timeout` is how many seconds one graph may wait for its answers.
    """
    source: Source
    if pack is None:
        source = ServiceSource(Service(server, database, timeout), strict)
    elif server is None and database is None:
        source = PackSource(pack, strict)
        library().tilesmith_aoti_use_pack(os.fsencode(pack))
    else:
        raise ValueError("pack: it takes the place of a server or a database; give only one")
    disable()
    _operators.use(source)
    config.post_grad_custom_post_pass = Pass(source, config.post_grad_custom_post_pass)


def disable() -> None:
    """Makes later compilations stock again. What is compiled already keeps its kernels."""
    if is_enabled():
        config.post_grad_custom_post_pass = config.post_grad_custom_post_pass.chained


def report() -> Report:
    """Each operation since enable(), with its kernel or why it stayed stock."""
    return Report(_operators.source().operations)


def save_pack(path: FilePath) -> None:
    """Writes the service's kernels for all the problems since enable() to a pack."""
    source = _operators.source()
    if not isinstance(source, ServiceSource):
        raise ValueError("the kernels come from a pack already; copy that file")
    source.save_pack(path)


def aoti_options() -> dict[str, Any]:
    """The inductor_configs with which an AOTInductor package calls libtilesmith.so, not Python."""
    return {"aot_inductor.custom_ops_to_c_shims": {_operators.RUN: _operators.C_DECLARATIONS}}
