"""FlopCounterMode counts our operators as direct convolutions."""

import pytest
import torch
from layer_cases import each_layer
from torch.utils.flop_counter import FlopCounterMode

import torch_convkit


def flops(function, *arguments, **options):
    with FlopCounterMode(display=False) as counter:
        function(*arguments, **options)
    return counter.get_total_flops()


@each_layer
@pytest.mark.parametrize("batched", [True, False], ids=["batched", "unbatched"])
def test_forward_counts_as_the_plain_layer_and_each_gradient_as_much(case, batched, device):
    ours, plain, input = case.build(device)
    input = input if batched else input[0]
    forward = flops(plain, input)
    assert flops(ours, input) == forward > 0
    assert flops(lambda: ours(input).sum().backward()) == 2 * forward
    assert flops(lambda: ours(input.requires_grad_()).sum().backward()) == 3 * forward


def test_string_padding_and_vmap():
    images, weight = torch.randn(2, 3, 10, 11), torch.randn(4, 3, 5, 6)
    expected = 2 * (2 * 10 * 11) * weight.numel()
    assert flops(torch_convkit.fft_conv2d, images, weight, padding="same") == expected
    mapped = torch.vmap(torch_convkit.fft_conv2d, (0, None))
    assert flops(mapped, images, weight, padding="same") == expected


def test_moving_bits_costs_no_flops():
    assert flops(torch_convkit.HalfComplexRepack(), torch.ones(8, dtype=torch.float16)) == 0
