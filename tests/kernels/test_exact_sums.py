"""Short filters are summed directly, so that small integers stay exact and causal stays causal."""

import pytest
import torch
from support import DIRECT_ALGORITHMS, each_dtype, each_trial

from torch_convkit._plans import best_plans, choice, current_plan, recorded
from torch_convkit._trial import OUTPUT, Trial, train

LEAST_GAIN_OF_A_TRANSFORM = 1.5
SHORTEST_FILTERS = {
    "transposed": Trial((4, 48, 24, 24), (48, 48, 3, 3), padding=1, transposed=True),
    "upsampling": Trial((4, 32, 16, 16), (32, 32, 4, 4), 2, 1, transposed=True),
    "dense": Trial((8, 64, 28, 28), (64, 64, 4, 4), padding=2),
    "depthwise": Trial((8, 32, 30, 30), (32, 1, 4, 4), groups=32),
    "line": Trial((4, 32, 1, 2000), (32, 32, 1, 16), padding=(0, 15)),
}


@each_dtype((torch.float32, torch.float64))
@each_trial(SHORTEST_FILTERS)
def test_small_integers_stay_exact(device, trial, dtype):
    operands = trial.draw(dtype).map(lambda values: (values / values.std()).round())
    results, references = train(trial.ours, operands.to(device)), trial.references(operands)
    assert all(torch.equal(results[name].cpu().double(), references[name]) for name in results)


@pytest.mark.parametrize("side", [5, 6, 7])
@pytest.mark.parametrize(("channels", "groups"), [(16, 1), (96, 1), (384, 1), (64, 64), (1, 1)])
@pytest.mark.parametrize("image", [7, 27, 60])
def test_a_short_filter_takes_a_transform_only_for_a_large_gain(
    device, side, channels, groups, image
):
    shapes = (8, channels, image, image), (channels, channels // groups, side, side)
    trial = Trial(*shapes, padding=3, groups=groups)
    call = recorded(trial.ours, *(torch.empty(shape, device=device) for shape in shapes))
    direct = min(
        plan.seconds for name in DIRECT_ALGORITHMS for plan in best_plans(call, choice(name))
    )
    chosen = current_plan(call)
    gain = 1 if chosen.algorithm in DIRECT_ALGORITHMS else LEAST_GAIN_OF_A_TRANSFORM
    assert chosen.seconds * gain <= direct


def test_a_short_causal_filter_reads_no_later_sample(device):
    trial = SHORTEST_FILTERS["line"]
    operands = trial.draw(torch.float32).to(device)
    before = train(trial.ours, operands)[OUTPUT]
    operands.input[..., 1000:] *= 1e6
    assert torch.equal(trial.ours(*operands.arguments)[..., :1000], before[..., :1000])
