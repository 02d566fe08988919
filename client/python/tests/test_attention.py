import runpy
from pathlib import Path

import pytest
import torch
from samples import DEVICE, assert_near, check, random
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention as sdpa


def half(*shape, grad=False):
    return random(*shape, dtype=torch.bfloat16, grad=grad)


def tuned(plug_in):
    assert [one for one in plug_in.report() if not one.kernel] == []
    return [one.problem for one in plug_in.report()]


def test_sdpa_reads_a_fused_projection_in_place_in_both_passes(plug_in):
    def attend(qkv):
        q, k, v = (part.unflatten(2, (2, 16)).transpose(1, 2) for part in qkv.chunk(3, 2))
        return sdpa(q, k, v, is_causal=True)

    check(attend, half(2, 24, 96, grad=True))
    forward, backward = tuned(plug_in)
    assert "q_token_stride=96" in forward and "backward" in backward


def test_sdpa_with_shared_heads_a_mask_and_unequal_lengths(plug_in):
    def attend(q, k, v, mask):
        return (
            sdpa(q, k, v, is_causal=True, scale=0.3, enable_gqa=True),
            sdpa(q[:, :2], k, v, mask),
        )

    mask = half(24, 40)
    mask[3] = -torch.inf
    check(
        attend, half(2, 4, 24, 16, grad=True), *(half(2, 2, 40, 16, grad=True) for _ in "kv"), mask
    )
    assert sum("+bias" in one for one in tuned(plug_in)) == 2


def test_a_stock_backward_pass_takes_our_forward_ones_results(plug_in):
    inputs = [half(2, 2, 24, 32, grad=True) for _ in "qkv"]
    o = torch.compile(sdpa)(*inputs)
    plug_in.disable()
    weights = half(*o.shape)
    expected = torch.autograd.grad(sdpa(*inputs), inputs, weights)
    assert_near(torch.autograd.grad(o, inputs, weights), expected)
    assert len(tuned(plug_in)) == 1


def test_a_growing_cache_is_one_range(plug_in):
    q, keys, values = half(2, 2, 1, 16), half(2, 2, 64, 16), half(2, 2, 64, 16)
    compiled = torch.compile(sdpa)
    for length in (20, 64 - 1, 2):
        k, v = keys[:, :, :length], values[:, :, :length].contiguous()
        for tensor in (k, v):
            torch._dynamo.mark_dynamic(tensor, 2, min=2, max=64)
        assert_near([compiled(q, k, v)], [sdpa(q, k, v)])
    assert ["1..64" in one for one in tuned(plug_in)] == [True]


def test_a_paged_cache(plug_in):
    q, keys, values = half(2, 4, 1, 16), half(5, 2, 16, 16), half(5, 2, 16, 16)
    table = torch.tensor([[3, 0], [1, 99]], dtype=torch.int32, device=DEVICE)
    lengths = torch.tensor([20, 7], dtype=torch.int32, device=DEVICE)
    values[1, :, 7:] = torch.nan

    def by_hand(*_):
        k, v = (torch.cat([cache[3], cache[0, :, :4]], 1) for cache in (keys, values))
        second = sdpa(q[1], keys[1, :, :7], values[1, :, :7], enable_gqa=True)
        return torch.stack([sdpa(q[0], k, v, enable_gqa=True), second])

    inputs = (q, keys, values, table, lengths)
    assert_near([plug_in.paged_attention(*inputs)], [by_hand()])
    check(plug_in.paged_attention, *inputs, reference=by_hand)
    assert "page_size=16" in tuned(plug_in)[0]


def window(b, h, i, j):
    return (i >= j) & (i - j < 20)


def test_flex_attention_with_a_window_a_soft_cap_and_skipped_blocks(plug_in, monkeypatch):
    # PyTorch has no backward kernel for the CPU, and none is needed.
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)

    def sparser(b, h, i, j):
        return window(b, h, i, j) & ((i < 128) | (j >= 128))

    blocks = flex.create_block_mask(sparser, None, None, 140, 140, device=DEVICE)
    blocks.mask_mod = window

    def attend(q, k, v):
        return flex.flex_attention(q, k, v, lambda s, *_: 2 * torch.tanh(s / 2), blocks)

    def reference(q, k, v):
        scores = 2 * torch.tanh(q.float() @ k.float().mT / 4 / 2)
        i = torch.arange(140, device=DEVICE)
        weights = scores.where(sparser(0, 0, i[:, None], i), -torch.inf).softmax(-1)
        return (weights @ v.float()).bfloat16()

    check(attend, *(half(1, 1, 140, 16, grad=True) for _ in "qkv"), reference=reference)
    assert [("window=20" in one, "softcap" in one) for one in tuned(plug_in)] == [(True, True)] * 2


@pytest.mark.parametrize(
    "score, mask, reason",
    [
        (lambda s, b, h, i, j: s + (i - j), window, "score_mod"),
        (lambda s, *_: 3 * torch.tanh(s / 2), window, "score_mod"),
        (None, lambda b, h, i, j: window(b, h, i, j) | (j == 0) & (i == 160), "sliding window"),
        (None, lambda b, h, i, j: i + h >= j, "the head"),
    ],
)
def test_other_flex_attention_is_not_mistaken_for_ours(plug_in, score, mask, reason):
    def only_the_pass(module, inputs):
        torch._inductor.config.post_grad_custom_post_pass(module.graph)
        return lambda *_: [inputs[0]]

    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=only_the_pass)
    blocks = flex.create_block_mask(mask, None, 2, 200, 200, device=DEVICE)
    with pytest.warns(RuntimeWarning, match=reason):
        torch.compile(flex.flex_attention, backend=backend)(*half(3, 1, 2, 200, 16), score, blocks)


def test_the_llama_example_runs_on_tuned_kernels_alone(plug_in, monkeypatch):
    monkeypatch.setattr("sys.argv", ["llama_decode.py", "--small"])
    runpy.run_path(str(Path(__file__).parent / "../examples/llama_decode.py"), run_name="__main__")
    assert len(tuned(plug_in)) == 5


@pytest.mark.parametrize(
    "kind, options",
    [
        ("flash", (0.0, True)),
        ("cudnn", (None, True, 0.0, True)),
        ("efficient", (None, True, 0.0, True)),
    ],
)
def test_cudas_operators_are_read_and_their_saved_results_kept(plug_in, kind, options):
    """Neither is left to run, so this needs no GPU."""
    name = f"_scaled_dot_product_{kind}_attention"
    forward, backward = (getattr(torch.ops.aten, name + end) for end in ("", "_backward"))

    def both(q, k, v, gradient):
        o, sums, *rest = forward(q, k, v, *options)
        saved = {
            "flash": lambda: (o, sums, *rest[:4], 0.0, True, *rest[4:6]),
            "cudnn": lambda: (o, sums, *rest[4:6], None, *rest[:4], 0.0, True),
            "efficient": lambda: (None, o, sums, *rest, 0.0, [True] * 3 + [False], True),
        }[kind]()
        return sums, o, *backward(gradient, q, k, v, *saved)[:3]

    *inputs, gradient = (half(2, 2, 24, 16, grad=True) for _ in range(4))
    with torch.no_grad():
        sums, *ours = torch.compile(both, fullgraph=True)(*inputs, gradient)
    assert len(tuned(plug_in)) == 2
    o = sdpa(*inputs, is_causal=True)
    assert_near(ours, [o, *torch.autograd.grad(o, inputs, gradient)])
    stock_sums = forward(*(one.detach().to("meta") for one in inputs), *options)[1]
    assert (sums.shape, sums.stride()) == (stock_sums.shape, stock_sums.stride())
