"""examples/train_recall.py, on short sequences."""

import re

import pytest
import torch

import train_recall


def test_the_model_learns_to_recall_and_is_timed(device, capsys):
    train_recall.main(["--device", device.type, "--length", "48", "--steps", "300"])
    printed = capsys.readouterr().out
    assert float(re.search(r"Recalled (\S+)%", printed)[1]) > 90
    assert re.search(r"torch_convkit +\S+ ms\ntorch.fft +\S+ ms", printed)


@pytest.mark.parametrize("length", [train_recall.LEAST_LENGTH, 51])
def test_each_answer_follows_its_key_in_the_first_half(length):
    torch.manual_seed(0)
    tokens, answers = train_recall.draw_task(20, length, torch.device("cpu"))
    for row, values in zip(tokens.tolist(), answers.tolist(), strict=True):
        first_half, keys = row[: length // 2], row[-train_recall.PAIRS :]
        assert [
            first_half[first_half.index(key) + 1] - train_recall.SYMBOLS for key in keys
        ] == values


def test_both_timed_steps_have_the_same_gradients(device):
    def gradients(convolution):
        loss = train_recall.recall_loss(model(tokens, convolution), answers)
        return torch.autograd.grad(loss, list(model.parameters()))

    torch.manual_seed(0)
    model = train_recall.RecallModel(100).to(device, torch.float64)
    tokens, answers = train_recall.draw_task(4, 100, device)
    ours, peer = gradients(train_recall.causal), gradients(train_recall.causal_by_torch_fft)
    torch.testing.assert_close(ours, peer, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("flag", ["--steps", "--length"])
def test_bad_flags_are_refused(flag, capsys):
    with pytest.raises(SystemExit):
        train_recall.main([flag, "0"])
    assert f"{flag} must be at least" in capsys.readouterr().err
