"""An operand whose storage was freed or shrunk, as sharded training does it, is refused by name."""

import pytest
import torch
from support import each_dtype, each_trial

import torch_convkit
from torch_convkit._trial import Trial

TRIALS = {
    "image": Trial((2, 4, 6, 5), (4, 4, 3, 2)),
    "same": Trial((2, 4, 6, 5), (4, 4, 3, 3), padding="same"),
    "line": Trial((2, 4, 9), (4, 4, 3)),
    "transposed": Trial((2, 4, 3, 5), (4, 4, 3, 2), 2, transposed=True),
    "transposed_line": Trial((2, 4, 5), (4, 4, 3), 2, transposed=True),
    "volume": Trial((2, 4, 4, 6, 5), (4, 4, 2, 3, 2)),
    "same_volume": Trial((2, 4, 4, 6, 5), (4, 4, 3, 3, 3), padding="same"),
    "transposed_volume": Trial((2, 4, 2, 3, 5), (4, 4, 2, 3, 2), 2, transposed=True),
}
HALF_COMPLEX = [
    (torch_convkit.half_complex_repack, ["input"], "input"),
    (torch_convkit.half_complex_unpack, ["input"], "input"),
    (torch_convkit.half_complex_pack, ["first", "second"], "first"),
    (torch_convkit.half_complex_pack, ["first", "second"], "second"),
]
each_operand = pytest.mark.parametrize("name", ["input", "weight", "bias"])

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")


def free(tensor):
    tensor.untyped_storage().resize_(0)


def shrink(tensor):
    tensor.untyped_storage().resize_(tensor.untyped_storage().nbytes() - 1)


def refused(name):
    return pytest.raises(RuntimeError, match=f"{name} of size .* freed or shrunk")


@pytest.mark.parametrize("damage", [free, shrink])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@each_operand
@each_trial(TRIALS)
def test_forward(device, trial, name, damage, mode):
    operands = trial.draw(torch.float32).to(device)
    damage(getattr(operands, name))
    with mode(), refused(name):
        trial.ours(*operands.arguments)


@each_operand
@each_trial(TRIALS)
def test_before_autocast_and_vmap_touch_it(device, trial, name):
    operands = trial.draw(torch.float32).to(device)
    free(getattr(operands, name))
    mapped = torch.vmap(trial.ours, (0, None, None))
    for function in (trial.ours, mapped, torch.func.grad(lambda *each: trial.ours(*each).sum())):
        with torch.autocast(device.type, torch.bfloat16), refused(name):
            function(*operands.arguments)


@pytest.mark.parametrize(
    "view", [torch.conj, lambda values: values.conj().imag], ids=["conjugate", "negative"]
)
@each_operand
@each_trial(TRIALS)
def test_before_a_lazy_view_is_resolved(device, trial, name, view):
    operands = trial.draw(torch.complex64).to(device).map(view)
    free(getattr(operands, name))
    with refused(name):
        trial.ours(*operands.arguments)


def test_the_storage_offset_counts(device):
    weight = torch.ones(12, device=device)[4:].view(1, 1, 8)
    weight.untyped_storage().resize_(weight.nbytes)
    with refused("weight"):
        torch_convkit.fft_conv1d(torch.ones(1, 1, 9, device=device), weight)


@pytest.mark.parametrize("name", ["input", "weight", "grad_output"])
@each_dtype((torch.float32, torch.complex64))
@each_trial(TRIALS)
def test_backward(device, trial, dtype, name):
    operands = trial.draw(dtype).to(device)
    output = trial.ours(*(each.requires_grad_() for each in operands.arguments))
    free(getattr(operands, name))
    with refused("gradient" if name == "grad_output" else name):
        output.backward(operands.grad_output)


@each_trial(TRIALS)
def test_backward_does_without_what_it_does_not_read(device, trial):
    operands = trial.draw(torch.float64).to(device)
    leaves = [operands.weight.requires_grad_(), operands.bias.requires_grad_()]
    output = trial.ours(*operands.arguments)
    expected = torch.autograd.grad(output, leaves, operands.grad_output, retain_graph=True)
    for leaf in leaves:
        free(leaf)
    torch.testing.assert_close(torch.autograd.grad(output, leaves, operands.grad_output), expected)


@pytest.mark.parametrize(("function", "arguments", "name"), HALF_COMPLEX)
@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_half_complex(device, function, arguments, name, conjugate, mode):
    def operand():
        values = torch.ones(3, 8, dtype=torch.float16, device=device)
        return values.view(torch.complex32).conj() if conjugate else values

    operands = {argument: operand() for argument in arguments}
    free(operands[name])
    for call in (function, torch.vmap(function)):
        with mode(), refused(name):
            call(*operands.values())


def test_half_complex_backward(device):
    riri = torch.ones(3, 8, dtype=torch.float16, device=device, requires_grad=True)
    gradient = torch.ones_like(riri)
    free(gradient)
    with refused("input"):
        torch_convkit.half_complex_repack(riri).backward(gradient)
