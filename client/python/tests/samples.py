import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def random(*shape, dtype=torch.float32, grad=False):
    return torch.randn(*shape, device=DEVICE).to(dtype).requires_grad_(grad)


def assert_near(actual, expected):
    """Within a few roundings of the largest element."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        share = 3e-2 if theirs.element_size() == 2 else 1e-4
        torch.testing.assert_close(ours, theirs, rtol=0, atol=share * theirs.abs().max().item())


def results(function, inputs):
    """Its outputs, then the gradients of a fixed mix of them."""
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    wanted = [one for one in inputs if isinstance(one, torch.Tensor) and one.requires_grad]
    if not wanted:
        return outputs
    torch.manual_seed(1)
    weights = [random(*one.shape, dtype=one.dtype) for one in outputs]
    return [*outputs, *torch.autograd.grad(outputs, wanted, weights)]


def check(function, *inputs, reference=None, **options):
    compiled = torch.compile(function, fullgraph=True, **options)
    assert_near(results(compiled, inputs), results(reference or function, inputs))
    return compiled
