"""How a PyTorch user computes a convolution, with cudnn.benchmark on."""

import torch
from native import Problem
from operands import Tensors
from timer import Contestant


def eager(problem: Problem) -> Contestant:
    """Also sets PyTorch's cuDNN switches. As by default, its sums may be in any order."""
    conv = problem.fields["conv"]
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = problem.fields.get("numerics", {}).get("allow_tf32", False)
    rank = len(conv["extent"])

    def values(field: str, default: int) -> list[int]:
        # One axis is given as two, since conv1d would first copy a channels-last input.
        return [default] * (rank == 1) + [int(v) for v in conv.get(field, [default] * rank)]

    extent, kernel = values("extent", 1), values("kernel", 1)
    stride, padding, dilation = values("stride", 1), values("padding", 0), values("dilation", 1)
    extra = values("output_padding", 0)
    transposed = conv.get("transposed", False)
    channels_last = conv.get("channels_last", False)
    settings = (stride, padding, dilation, transposed, extra, int(conv.get("groups", 1)))
    margins = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(kernel, padding, dilation, strict=True)]
    output_extent = [
        (size - 1) * step + margin + more if transposed else (size - margin) // step + 1
        for size, step, margin, more in zip(extent, stride, margins, extra, strict=True)
    ]
    extents = {"input": extent, "weight": kernel, "output": output_extent}
    written = problem.output

    def run(t: Tensors) -> torch.Tensor:
        # A gradient stands in for its tensor, of which only the shape and the layout are read.
        views = {}
        for operand in problem.operands:
            role = operand.name.removesuffix("_gradient")
            stored = t[operand.name]
            if channels_last:
                views[role] = stored.view(operand.batch, *extents[role], -1).movedim(-1, 1)
            else:
                views[role] = stored.view(operand.batch, -1, *extents[role])
        if written == "output":
            result = torch.convolution(views["input"], views["weight"], None, *settings)
        else:
            mask = [written == "input_gradient", written == "weight_gradient", False]
            result = torch.ops.aten.convolution_backward(
                views["output"], views["input"], views["weight"], None, *settings, mask
            )[mask.index(True)]
        return (result.movedim(1, -1) if channels_last else result).reshape(t[written].shape)

    return run
