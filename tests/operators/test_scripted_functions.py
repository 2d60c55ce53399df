"""The functions under TorchScript: script, save and load."""

import io

import pytest
import torch
from support import same_bits

import torch_convkit

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")


def convolutions(image, weight, bias):
    line, taps = image[:, :, 0], weight[:, :, 0]
    volume, cube = image.unflatten(2, (3, 3)), weight.unsqueeze(3)
    return [
        torch_convkit.fft_conv2d(image, weight),
        torch_convkit.fft_conv2d(image, weight, bias, 2, (1, 2), [2, 1]),
        torch_convkit.fft_conv2d(image, weight[:, :2], padding="same", groups=2),
        torch_convkit.conv_transpose2d(image, weight, bias, (2, 3), 1, [1, 2], dilation=[2]),
        torch_convkit.fft_conv1d(line, taps, bias, (2,), [1]),
        torch_convkit.fft_conv1d(line, taps, padding="same", dilation=2),
        torch_convkit.conv_transpose1d(line, taps, stride=3, output_padding=[2], groups=4),
        torch_convkit.fft_conv3d(volume, cube, bias, (1, 2, 1), [1, 0, 2], 1),
        torch_convkit.fft_conv3d(volume, cube, padding="same", dilation=[2]),
        torch_convkit.conv_transpose3d(volume, cube, bias, 2, (1, 0, 1), [1, 0, 1]),
    ]


def half_complex_moves(riri):
    first, second = torch_convkit.half_complex_unpack(torch_convkit.half_complex_repack(riri))
    return [first, second, torch_convkit.half_complex_pack(second, first)]


def reloaded(function):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(function), file)
    file.seek(0)
    return torch.jit.load(file)


def results_and_gradients(function, arguments):
    results = function(*arguments)
    loss = sum(result.square().sum() for result in results)
    return [*results, *torch.autograd.grad(loss, arguments)]


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (convolutions, [(2, 4, 9, 8), (4, 4, 3, 2), (4,)], torch.float64),
        (half_complex_moves, [(3, 8)], torch.float16),
    ],
    ids=["convolutions", "half_complex"],
)
def test_script_save_and_load(device, function, shapes, dtype):
    torch.manual_seed(0)
    arguments = [torch.randn(size, dtype=dtype, device=device).requires_grad_() for size in shapes]
    expected = results_and_gradients(function, arguments)
    loaded = reloaded(function)
    # The executor profiles the first call and optimises the later ones.
    for _ in range(3):
        torch.testing.assert_close(results_and_gradients(loaded, arguments), expected)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("name", ["fft_conv", "conv_transpose"])
def test_each_convolution_scripts_by_itself(name, axes):
    function = getattr(torch_convkit, f"{name}{axes}d")
    scripted = torch.jit.script(function)
    input, weight = torch.randn(1, 2, *[6] * axes), torch.randn(2, 2, *[3] * axes)
    assert same_bits(scripted(input, weight, stride=2), function(input, weight, stride=2))


def test_a_scripted_call_still_names_a_bad_argument():
    scripted = torch.jit.script(torch_convkit.fft_conv2d)
    with pytest.raises(RuntimeError, match=r"stride.*\[0\]"):
        scripted(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 2, 2), stride=0)
