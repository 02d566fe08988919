import subprocess
import sys

import torch
from samples import DEVICE, random
from torch import nn

import tilesmith


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(4, 32, 3)
        self.small, self.large = (
            nn.Linear(32, 32),
            nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 32)),
        )
        self.each = nn.Linear(32, 32, bias=False)

    def forward(self, x):
        x = self.stem(x).mT.contiguous()
        x = torch.cond(x.sum() > 0, lambda x: self.small(x), lambda x: self.large(x), (x,))
        x = torch._higher_order_ops.map(lambda row: self.each(row), x)[:, None]
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def test_a_model_with_control_flow_is_estimated_for_each_module():
    with torch.device("meta"):
        model, x = Block().bfloat16(), torch.empty(3, 4, 12, dtype=torch.bfloat16)
    estimate = tilesmith.torch.estimate(model, (x,), target="h100")
    flops = {
        module["path"]: sum(int(one["flops"]["dense"]) for one in module["operators"])
        for module in estimate["breakdown"]["modules"]
    }
    rows = 3 * 10
    assert flops["stem"] == 2 * rows * 32 * 4 * 3
    assert flops["large"] == 2 * flops["large.0"] == 4 * rows * 32 * 64
    assert flops["each"] == 2 * rows * 32 * 32
    assert estimate["breakdown"]["upper_bound"] and estimate["breakdown"]["uncounted"] == []
    assert "large.1" in str(estimate) and "sdpa" in str(estimate)


def test_an_aotinductor_package_runs_from_a_pack_in_cpp(plug_in, tmp_path):
    model, x = nn.Linear(16, 24, device=DEVICE).requires_grad_(False), random(5, 16)
    rows = {"input": {0: torch.export.Dim("rows", max=12)}}
    program = torch.export.export(model, (x,), dynamic_shapes=rows)
    options = plug_in.aoti_options() | {"aot_inductor.precompile_headers": False}
    package, pack = tmp_path / "model.pt2", tmp_path / "model.pack"
    torch._inductor.aoti_compile_and_package(
        program, package_path=str(package), inductor_configs=options
    )
    plug_in.save_pack(pack)

    # PyTorch's C++ loader, in a process where no Python operator could stand in for the library.
    script = f"""
import ctypes, torch
library = ctypes.CDLL("{tilesmith._native.HOME}/lib/libtilesmith.so", ctypes.RTLD_GLOBAL)
runner = torch._C._aoti.AOTIModelPackageLoader("{package}", "model", False, 1, -1)
cases = torch.load("{tmp_path}/cases")
try:
    runner.run([cases[0][0]])
except RuntimeError:
    assert library.tilesmith_aoti_use_pack(b"{pack}") == 0
    for x, expected in cases:
        torch.testing.assert_close(runner.run([x])[0], expected)
    print("right")
"""
    torch.save([(x, model(x)) for x in (random(1, 16), random(12, 16))], tmp_path / "cases")
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "right\n", result.stderr
    assert "call tilesmith_aoti_use_pack first" in result.stderr
