"""The configs of Inductor's Triton templates."""

import json
from collections.abc import Mapping, Sequence
from ctypes import c_char_p
from typing import Any

from ._native import as_json, fetch


def triton_configs(
    name: str = "mm", *, candidates: Sequence[Mapping[str, int]] = (), **fields: Any
) -> list[dict[str, int]]:
    """The configs of a list, or the caller's `candidates`. `fields` are a TritonRequest's.

    Given a target, a product's are ranked unless `ranked` is False.
    """
    request = {
        "list": name,
        "candidates": [{"parameters": dict(candidate)} for candidate in candidates],
        "ranked": "target" in fields and "k" in fields,
        **fields,
    }
    response = json.loads(fetch("triton_configs", c_char_p, as_json(request).encode()))
    return [config["parameters"] for config in response["configs"]]
