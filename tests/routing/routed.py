"""What the tests of routing share."""

import copy
from contextlib import contextmanager

import torch
from support import same_bits
from torch import nn

from torch_convkit import decisions
from torch_convkit._layers import OURS_FOR_PLAIN
from torch_convkit._trial import Trial

ROLES = ["output", "input", "weight"]
# Sums so long that no two algorithms round them alike.
LARGE_KERNEL = Trial((2, 4, 24, 20), (4, 1, 13, 13), padding=6, groups=4)


def plain_model(device):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(4, 4, 13, padding=6, groups=4),
        nn.Tanh(),
        nn.ConvTranspose2d(4, 2, 8, stride=2, padding=3),
    ).to(device)


def with_our_layers(model):
    """A copy that runs our kernels without routing, and so has the bits that routing must give."""
    twin = copy.deepcopy(model)
    for layer in twin.modules():
        layer.__class__ = OURS_FOR_PLAIN.get(type(layer), type(layer))
    return twin


def images(device, batch=2):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(batch, 4, 24, 20, generator=generator).to(device)


def step(model, input):
    """The output, and the gradients of the input and of each parameter."""
    input = input.detach().requires_grad_()
    output = model(input)
    output.backward(output.detach().cos())
    return [output.detach(), input.grad, *(each.grad for each in model.parameters())]


def have_same_bits(tensors, others):
    return all(same_bits(*pair) for pair in zip(tensors, others, strict=True))


def assert_all_ours(roles=ROLES):
    assert {(each.role, each.ours) for each in decisions()} == {(role, True) for role in roles}


def timed():
    return [each for each in decisions() if each.our_seconds is not None]


@contextmanager
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
