"""examples/train_replknet.py and examples/train_decoder.py, briefly."""

import math
import re
import runpy
from types import SimpleNamespace

import pytest
import torch
from layer_cases import ROOT, assert_close, plain_twin

import torch_convkit

replknet, decoder = (
    SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / name)))
    for name in ("train_replknet.py", "train_decoder.py")
)


def test_replknet_learns_alike_before_and_after_convert(device, capsys):
    assert replknet.main(["--device", device.type, "--epochs", "2"]) == 0
    first, last = re.findall(r"^ +\d+ +(\S+) +(\S+)$", capsys.readouterr().out, re.MULTILINE)
    loss_of_guessing = math.log(replknet.DIGITS.classes)
    assert float(last[1]) < min(float(first[1]), loss_of_guessing / 2)


def test_the_rule_swaps_the_large_kernels_of_replknet():
    model = torch_convkit.convert(replknet.replknet(replknet.DIGITS))
    swapped = [m.kernel_size[0] for m in model.modules() if isinstance(m, torch_convkit.FFTConv2d)]
    assert tuple(swapped) == replknet.DIGITS.kernels


def test_the_full_replknet_has_imagenet_shapes():
    with torch.device("meta"):
        model = replknet.replknet(replknet.IMAGENET)
        images = torch.empty(64, *replknet.IMAGENET.image_shape)
    *features, _pool, _flatten, _classifier = model
    assert torch.nn.Sequential(*features)(images).shape == (64, 1024, 7, 7)


def test_step_times_are_reported(device, capsys):
    replknet.compare_step_times(replknet.DIGITS, 2, device)
    assert re.search(r"layers swapped\n.* ms after\nSpeed-up: \d", capsys.readouterr().out)


def test_the_decoder_learns_and_is_saved(device, tmp_path, capsys):
    decoder.main(["--device", device.type, "--steps", "30", "--output", str(tmp_path)])
    first, last = map(float, re.findall(r"error (\S+)", capsys.readouterr().out))
    assert last < first / 2
    pictures = torch.jit.load(tmp_path / "model.pt")(*torch.load(tmp_path / "inputs.pt"))
    assert pictures.shape == (decoder.BATCH_SIZE, 1, decoder.IMAGE_SIDE, decoder.IMAGE_SIDE)


def test_the_penalty_has_the_gradients_of_plain_layers(device):
    def gradients(model):
        torch.manual_seed(0)
        codes = torch.randn(4, decoder.CODE_SIZE, device=device, requires_grad=True)
        # The logarithm lifts a small penalty's gradients above the tolerance.
        penalty = decoder.gradient_penalty(model(codes), codes).log()
        return torch.autograd.grad(penalty, list(model.parameters()), materialize_grads=True)

    model = decoder.make_decoder().to(device)
    assert_close(gradients(model), gradients(plain_twin(model)))


@pytest.mark.parametrize(("example", "flag"), [(replknet, "--epochs"), (decoder, "--steps")])
def test_bad_flags_are_refused(example, flag, capsys):
    with pytest.raises(SystemExit):
        example.main([flag, "0"])
    assert "at least 1" in capsys.readouterr().err
