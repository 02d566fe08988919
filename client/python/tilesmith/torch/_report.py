"""What became of each operation."""

from collections import Counter
from dataclasses import dataclass

from .._native import describe
from .._plan import Plan


@dataclass(frozen=True)
class Operation:
    """One node of a compiled graph. It has a kernel, or else the reason why it stayed stock."""

    operator: str
    problem: str = ""
    # A family and its config. A size range has one for each interval.
    kernel: str = ""
    reason: str = ""
    # "MEASURED" or "STALE".
    source: str = ""
    # Nothing was measured for this process.
    cached: bool = False
    # These two are 0 for a size range.
    us: float = 0
    flops: int = 0


def tuned(operator: str, plan: Plan) -> Operation:
    answer = plan.answer
    parts = [interval["answer"] for interval in answer["intervals"]] or [answer]
    kernels = (
        " ".join([config["family"], *(f"{k}={v}" for k, v in sorted(config["parameters"].items()))])
        for config in (part["config"] for part in parts)
    )
    return Operation(
        operator,
        describe(plan.problem),
        kernel="; ".join(dict.fromkeys(kernels)),
        source=answer["source"],
        cached=all(part["cached"] for part in parts),
        us=answer.get("latency", {}).get("us", 0),
        flops=int(answer.get("flops", {}).get("dense", 0)),
    )


class Report(list[Operation]):
    """It prints as a table, with a row for each different operation."""

    def __str__(self) -> str:
        rows = [("count", "operator", "problem", "us", "kernel")]
        for one, count in Counter(self).items():
            kernel = one.kernel or f"stock: {one.reason}"
            rows.append(
                (str(count), one.operator, one.problem, f"{one.us:.1f}" * (one.us > 0), kernel)
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
