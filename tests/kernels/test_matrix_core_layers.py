"""16-bit layers with few channels in a group, as banded products and as transforms by products."""

from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    HALF_DTYPES,
    MATRIX_CORE_ONLY,
    VOLUME_ENGINES,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    solved,
)

from torch_convkit._accuracy import TOLERANCES
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, Trial

ENGINES = [
    engine
    for engine in ALL_ENGINES + VOLUME_ENGINES
    if (engine.algorithm, engine.variant) in MATRIX_CORE_ONLY
]
TILES = [engine for engine in ENGINES if engine.algorithm == "matrix_tiles"]
NARROW_TILES = [engine for engine in TILES if engine.variant == "plain"]
WIDE_TILES = [engine for engine in TILES if engine.variant == "wide"]


def depthwise(batch, channels, image, kernel, multiplier=1, dilation=1, **settings):
    padding = tuple(dilation * (taps // 2) for taps in kernel)
    return Trial.of_layer(
        batch,
        channels,
        multiplier * channels,
        image,
        kernel,
        groups=channels,
        padding=padding,
        dilation=dilation,
        **settings,
    )


LAYERS = {
    "tiny": depthwise(130, 16, (7, 7), (13, 13)),
    "kernel_beyond_image": depthwise(33, 8, (14, 17), (31, 41)),
    "small": depthwise(9, 24, (28, 28), (15, 15)),
    "middling": depthwise(11, 4, (56, 56), (31, 31)),
    "large": depthwise(2, 3, (128, 128), (51, 51)),
    "large_odd": depthwise(2, 3, (97, 65), (31, 33)),
    "large_halving": depthwise(2, 3, (125, 118), (21, 21), stride=2),
    "large_dilated": depthwise(2, 2, (90, 100), (13, 11), dilation=4),
    "quadrupling": depthwise(3, 2, (56, 60), (21, 21), 4),
    "doubling": depthwise(3, 4, (56, 56), (31, 31), 2),
    "doubling_odd": depthwise(2, 3, (70, 45), (17, 13), 2),
    "strip": depthwise(3, 12, (56, 50), (51, 5)),
    "odd_channels": depthwise(2, 49, (45, 61), (7, 7)),
    "pieces": depthwise(1, 4, (130, 200), (13, 9)),
    "dilated": depthwise(5, 16, (21, 30), (5, 7), dilation=3),
    "halving": depthwise(3, 16, (64, 64), (7, 7), 2, stride=2),
    "upsampling": depthwise(3, 16, (19, 24), (4, 4), stride=2, transposed=True),
    "volume": depthwise(2, 16, (9, 15, 24), (3, 5, 5)),
}
PLANES = {name: LAYERS[name] for name in ("small", "middling", "large", "pieces")}


@pytest.mark.parametrize("positive", [False, True])
@each_engine(LAYERS, HALF_DTYPES, ENGINES)
def test_both_layouts(engine, trial, dtype, positive):
    operands, references = solved(trial, dtype, positive)
    for laid_out in (operands, operands.with_channels_last()):
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@pytest.mark.parametrize("shape", [0, 1, 2])
@each_engine({"pieces": LAYERS["pieces"]}, HALF_DTYPES, NARROW_TILES)
def test_every_shape_of_tile(engine, trial, dtype, shape):
    operands, references = solved(trial, dtype)
    for share in (1, 11):
        results = engine.train(trial, operands, shape=shape, share=share)
        assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize("shape", [0, 1, 2, 3])
@each_engine({"pieces": LAYERS["pieces"]}, HALF_DTYPES, WIDE_TILES)
def test_every_shape_of_wide_tile(engine, trial, dtype, shape):
    operands, references = solved(trial, dtype)
    for share, buffers in ((1, 1), (3, 1), (3, 2)):
        if engine.takes(trial, dtype, shape=shape, buffers=buffers):
            results = engine.train(trial, operands, shape=shape, share=share, buffers=buffers)
            assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize("frequency", [0, 0.5, 1])
@each_engine({"large": LAYERS["large"]}, HALF_DTYPES, WIDE_TILES)
def test_a_square_wave_over_the_widest_tile_under_its_matched_filter(
    engine, trial, dtype, frequency
):
    def waves(like):
        rows, columns = (
            torch.cos(frequency * torch.pi * (torch.arange(n) + 0.1)).sign() for n in like.shape[2:]
        )
        return (1.99 * rows[:, None] * columns).to(dtype).expand_as(like).contiguous()

    operands = trial.draw(dtype)
    operands = replace(
        operands,
        input=waves(operands.input),
        weight=waves(operands.weight) / 2601,
        grad_output=waves(operands.grad_output) / 16,
    )
    assert_accurate(trial, operands, engine.train(trial, operands))


@each_engine(PLANES, HALF_DTYPES, ENGINES)
def test_a_large_offset_under_a_filter_that_sums_to_zero(engine, trial, dtype):
    operands = trial.draw(dtype)
    weight = operands.weight - operands.weight.flip(-1)
    operands = replace(operands, input=operands.input + 100, weight=weight)
    output = engine.train(trial, operands)[OUTPUT].cpu().double()
    # Where the whole window lies in the image, the offset adds nothing; nor may its rounding error.
    inner = (..., *(slice(taps // 2, -(taps // 2)) for taps in trial.kernel))
    expected = trial.references(operands)[OUTPUT][inner]
    assert (output[inner] - expected).norm() <= TOLERANCES[dtype] * expected.norm()


@each_engine(PLANES, HALF_DTYPES, ENGINES)
def test_one_outlier_in_a_plane(engine, trial, dtype):
    operands = trial.draw(dtype)
    operands.input[0, 1, 9, 11] = 3000
    operands.grad_output[0, 2, 20, 5] = -3000
    assert_accurate(trial, operands, engine.train(trial, operands))


@each_engine(PLANES, [torch.bfloat16], ENGINES)
def test_faint_gradients(engine, trial, dtype):
    operands = trial.draw(dtype)
    operands = replace(operands, grad_output=operands.grad_output * 1e-6)
    assert_accurate(trial, operands, engine.train(trial, operands))


@each_engine(PLANES, HALF_DTYPES, ENGINES)
def test_samples_with_zeros_between_them(engine, trial, dtype):
    operands = trial.draw(dtype)
    stuffed = torch.zeros_like(operands.input)
    stuffed[..., ::2, ::2] = 1.3 + operands.input[..., ::2, ::2].abs() / 16
    operands = replace(operands, input=stuffed, weight=operands.weight.abs())
    assert_accurate(trial, operands, {OUTPUT: engine.train(trial, operands)[OUTPUT]})


@each_engine(PLANES, [torch.float16], ENGINES)
def test_results_at_the_limit_of_float16(engine, trial, dtype):
    operands = trial.draw(dtype)
    identity = torch.zeros_like(operands.weight)
    identity[(..., *(taps // 2 for taps in trial.kernel))] = 1
    saturated = operands.input.sign() * torch.finfo(dtype).max
    operands = replace(operands, input=saturated, weight=identity)
    assert_accurate(trial, operands, {OUTPUT: engine.train(trial, operands)[OUTPUT]})


@each_engine(PLANES, [torch.bfloat16], ENGINES)
def test_huge_taps_on_a_faint_level(engine, trial, dtype):
    operands = trial.draw(dtype)
    level, taps = (
        torch.full_like(operands.input, 2**-40),
        torch.full_like(operands.weight, 2.0**119),
    )
    operands = replace(operands, input=level, weight=taps)
    assert_accurate(trial, operands, {OUTPUT: engine.train(trial, operands)[OUTPUT]})


@each_engine({"doubling": LAYERS["doubling"]}, [torch.float16], TILES)
def test_a_sum_of_two_channels_fits_though_the_first_overflows(engine, trial, dtype):
    operands = trial.draw(dtype)
    operands.weight.zero_()[:, :, 15, 15] = torch.tensor([2.0, -1.0]).repeat(4)[:, None]
    operands.grad_output[1, 2:4, 20, 30] = torch.tensor([33000.0, 1500.0])
    gradient = engine.train(trial, operands)[INPUT_GRADIENT]
    assert_accurate(trial, operands, {INPUT_GRADIENT: gradient})
    assert gradient[1, 1, 20, 30].item() == pytest.approx(64500, rel=TOLERANCES[dtype])


@pytest.mark.parametrize("channel", [2, 3])
@each_engine({"doubling": LAYERS["doubling"]}, HALF_DTYPES, TILES)
def test_a_nan_in_either_of_two_channels_stays_local(engine, trial, dtype, channel):
    operands = trial.draw(dtype)
    operands.grad_output[1, channel, 3, 50] = float("nan")
    assert_promises_hold(
        trial, operands, {INPUT_GRADIENT: engine.train(trial, operands)[INPUT_GRADIENT]}
    )
