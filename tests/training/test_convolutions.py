"""The faster convolutions for CPUs, against PyTorch's own."""

import copy

import pytest
import torch
from torch import nn

from orchestrator.models.patches import use_patches
from orchestrator.models.winograd import use_winograd


def passes(conv, x, slope):
    y = conv(x).mul_(2)  # activations are often in place
    learning = [tensor for tensor in (x, *conv.parameters()) if tensor.requires_grad]
    return [y, *torch.autograd.grad(y, learning, slope.to(y.dtype))]


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (6, 6), (7, 5), (12, 12), (29, 40)])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("frozen", [None, "input", "weights"])
def test_winograd_convolution_and_its_gradients_are_pytorchs(shape, bias, frozen):
    plain = nn.Conv2d(128, 136, 3, padding=1, bias=bias).requires_grad_(frozen != "weights")
    use_winograd(fast := copy.deepcopy(plain))
    x, slope = torch.randn(33, 128, *shape), torch.randn(33, 136, *shape)
    x.requires_grad_(frozen != "input")
    ours, theirs = passes(fast, x, slope), passes(plain, x, slope)
    assert not torch.equal(ours[0], theirs[0])
    assert all((a - b).norm() < 1e-5 * b.norm() for a, b in zip(ours, theirs, strict=True))


def test_a_frozen_winograd_convolution_follows_its_weights():
    fast, x = nn.Conv2d(128, 128, 3, padding=1).requires_grad_(False), torch.randn(4, 128, 14, 14)
    use_winograd(fast)
    for _ in range(2):
        plain = nn.Conv2d(128, 128, 3, padding=1)
        fast.load_state_dict(plain.state_dict())
        assert 0 < (fast(x) - plain(x)).norm() < 1e-5 * plain(x).norm()


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(3, 1, 1), (3, 2, 1), (3, 2, 0), (1, 2, 0), ((1, 7), 1, (0, 3))],
)
@pytest.mark.parametrize("bias", [False, True])
def test_patches_give_the_convolution_in_bf16(kernel, stride, padding, bias, monkeypatch):
    plain = nn.Conv2d(128, 136, kernel, stride, padding, bias=bias)
    use_patches(fast := copy.deepcopy(plain))
    x = torch.randn(3, 128, 6, 5, requires_grad=True)
    theirs = passes(plain, x, slope := torch.randn_like(plain(x)))
    monkeypatch.delattr(nn.functional, "conv2d")
    with torch.autocast("cpu", torch.bfloat16):
        ours = passes(fast, x, slope)
    assert all((a - b).norm() < 0.01 * b.norm() for a, b in zip(ours, theirs, strict=True))


def test_scoring_keeps_one_way_of_rounding_whatever_the_batch():
    plain, x = nn.Conv2d(128, 128, 3, padding=1), torch.randn(8, 128, 3, 3)
    use_patches(fast := copy.deepcopy(plain))
    with torch.autocast("cpu", torch.bfloat16), pytest.MonkeyPatch.context() as patch:
        patch.delattr(nn.functional, "linear")
        assert torch.equal(fast.eval()(x), plain(x))
