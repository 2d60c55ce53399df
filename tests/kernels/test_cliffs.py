"""Neighbouring sizes cost alike, by the planner's estimates, wherever an algorithm gives up.

Each walk varies one size. Limits are not listed but found: wherever the algorithms that can run
change between two steps, or the estimate leaps, the steps are halved down to neighbours.
"""

import functools
import itertools
import math

import pytest
import torch
from known_devices import KNOWN_DEVICES
from support import MATRIX_CORE_ONLY, workspace_limit

from torch_convkit import _C
from torch_convkit._plans import best_plans, choice
from torch_convkit._trial import (
    INPUT_GRADIENT,
    OUTPUT,
    PRIMITIVES,
    Operands,
    Trial,
)

# Beyond what the work itself grows by.
LARGEST_JUMP = 3
# The steps that docs/performance.md gives for a GPU without matrix cores: a product's sums end at
# 65,536 terms, the upsampling kernel at four strides, and offsets of 32 bits near 2^30 elements.
STEPS_WITHOUT_CORES = {
    ("head_stride", INPUT_GRADIENT, 27): 4,
    ("upsampling_taps", OUTPUT, 16): 4,
    **{("upsampling_stride", primitive, 78): 9 for primitive in PRIMITIVES},
}
# On a GPU and on a CPU: these take every size up to the largest kernel that gets a transform.
UNLIMITED = {
    True: {("direct", "plain"), ("large_tiles", "plain"), ("large_tiles", "row_pairs")},
    False: {("direct", "plain"), ("fused_tiles", "plain"), ("staged_tiles", "plain")},
}
MOST_LOSS_PER_HALVING = 3
MIB = 2**20
ADDRESS_SPACE = 2**36


def dense(batch, inputs, outputs, side, taps, **settings):
    return Trial.of_layer(
        batch, inputs, outputs, (side, side), (taps, taps), padding=taps // 2, **settings
    )


def depthwise(batch, channels, side, taps, **settings):
    return dense(batch, channels, channels, side, taps, groups=channels, **settings)


def upsampling(inputs, outputs, stride, taps, groups=1):
    return Trial.of_layer(
        4, inputs, outputs, (32, 32), (taps, taps), groups=groups, transposed=True, stride=stride
    )


def picture(image, kernel):
    return Trial.of_layer(1, 1, 1, image, kernel, padding=tuple(taps // 2 for taps in kernel))


def volume(channels, image, kernel, **settings):
    padding = tuple(taps // 2 for taps in kernel)
    return Trial.of_layer(1, channels, channels, image, kernel, padding=padding, **settings)


# The layer of each size, and the first and last size.
WALKS = {
    "depthwise_taps": (lambda n: depthwise(32, 64, 150, n), 2, 299),
    "depthwise_side": (lambda n: depthwise(32, 64, n, 13), 4, 600),
    "depthwise_batch": (lambda n: depthwise(n, 256, 14, 13), 1, 2**17),
    "depthwise_channels": (lambda n: depthwise(16, n, 28, 7), 1, 2**14),
    "depthwise_stride": (lambda n: depthwise(16, 64, 128, 7, stride=n), 1, 12),
    "depthwise_dilation": (lambda n: depthwise(16, 64, 256, 7, dilation=n), 1, 36),
    "stencil_batch": (lambda n: depthwise(n, 64, 64, 7), 1, 2**14),
    "bank_filters": (lambda n: dense(4, 1, n, 256, 21), 1, 300),
    "dense_taps": (lambda n: dense(8, 48, 48, 150, n), 1, 200),
    "dense_inputs": (lambda n: dense(4, n, 64, 24, 3), 1, 2**14),
    "gathering_inputs": (lambda n: dense(8, n, 1, 100, 15), 1, 400),
    "dense_batch": (lambda n: dense(n, 64, 64, 64, 3), 1, 2**14),
    "picture_side": (lambda n: picture((n, n), (31, 31)), 31, 40_000),
    "picture_taps": (lambda n: picture((4096, 4096), (n, n)), 3, 4000),
    "wide_filter": (lambda n: picture((64, 9000), (64, n)), 64, 9000),
    "tall_filter": (lambda n: picture((18_000, 64), (n, 64)), 64, 18_000),
    "line_taps": (lambda n: picture((2**21,), (n,)), 2, 2**21),
    "line_length": (lambda n: picture((n,), (501,)), 501, 2**27),
    "upsampling_stride": (lambda n: upsampling(32, 32, n, 2 * n, groups=32), 1, 80),
    "upsampling_taps": (lambda n: upsampling(32, 32, 4, n, groups=32), 4, 64),
    "head_stride": (lambda n: upsampling(21, 21, n, 2 * n), 1, 40),
    "head_outputs": (lambda n: upsampling(64, n, 2, 4), 1, 200),
    "volume_taps": (lambda n: volume(32, (48,) * 3, (n,) * 3, groups=32), 3, 33),
    "dense_volume_taps": (lambda n: volume(8, (32,) * 3, (n,) * 3), 3, 15),
    "volume_channels": (lambda n: volume(n, (32,) * 3, (5,) * 3, groups=n), 1, 256),
    "stack_slices": (lambda n: volume(1, (n, 256, 256), (15, 31, 31)), 8, 2048),
    "stack_taps": (lambda n: volume(1, (128, 256, 256), (n, 31, 31)), 1, 255),
}
CHANNELS_LAST_WALKS = {
    "pixel_taps": (lambda n: depthwise(16, 64, 56, n), 2, 9),
    "pixel_channels": (lambda n: depthwise(16, n, 56, 3), 4, 64),
    "voxel_taps": (lambda n: volume(32, (32,) * 3, (n,) * 3, groups=32), 4, 7),
    "pair_taps": (lambda n: depthwise(16, 64, 56, n), 9, 90),
    "voxel_pair_taps": (lambda n: volume(32, (32,) * 3, (n,) * 3, groups=32), 7, 33),
}
WALKS |= CHANNELS_LAST_WALKS


@pytest.fixture(scope="module")
def calls_of(tmp_path_factory):
    """Plans for tensors of any size, which lie in a file that is never written."""
    path = str(tmp_path_factory.mktemp("cliffs") / "nothing")
    nothing = torch.from_file(path, shared=True, size=ADDRESS_SPACE, dtype=torch.uint8)

    @functools.cache
    def calls(trial, dtype, is_channels_last=False):
        def placed(shape):
            values = nothing.view(dtype)[: math.prod(shape)]
            if is_channels_last:
                return values.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
            return values.view(shape)

        shapes = (trial.input_shape, trial.weight_shape, trial.output_shape)
        input, weight, output = map(placed, shapes)
        return trial.calls(Operands(input, weight, None, output))

    return calls


def able_algorithms(call, limits):
    return {
        (traits.algorithm, traits.variant)
        for traits in _C.algorithms_of(limits.is_gpu)
        if best_plans(call, choice(traits.algorithm, traits.variant), 1, limits)
    }


def neighbours_at_changes(first, last, differ):
    """Each size that `differ`s from the next, as far as doublings and their halves show it."""

    def narrow(low, high):
        if high - low == 1:
            yield low
        elif differ(low, high):
            yield from narrow(low, (low + high) // 2)
            yield from narrow((low + high) // 2, high)

    rungs = [first << doublings for doublings in range((last // first).bit_length())]
    for low, high in itertools.pairwise(dict.fromkeys([*rungs, last])):
        yield from narrow(low, high)


def work_ratio(one, other):
    def sizes(trial):
        return trial.products, math.prod(trial.input_shape) + math.prod(trial.output_shape)

    return max(max(a / b, b / a) for a, b in zip(sizes(one), sizes(other), strict=True))


def jumps_along(walk, primitive, limits, calls_of):
    """The jump at each limit, by its size, and the algorithms whose limits those are."""
    layer, first, last = WALKS[walk]
    dtype = torch.bfloat16 if limits.is_gpu else torch.float32

    @functools.cache
    def facts(size):
        call = calls_of(layer(size), dtype, walk in CHANNELS_LAST_WALKS)[primitive]
        return best_plans(call, choice(), 1, limits)[0].seconds, able_algorithms(call, limits)

    def jump(low, high):
        ratio = facts(high)[0] / facts(low)[0]
        return max(ratio, 1 / ratio) / work_ratio(layer(low), layer(high))

    def differ(low, high):
        return facts(low)[1] != facts(high)[1] or jump(low, high) > math.sqrt(LARGEST_JUMP)

    sizes = list(neighbours_at_changes(first, last, differ))
    crossed = set().union(*(facts(size)[1] ^ facts(size + 1)[1] for size in sizes))
    return {size: jump(size, size + 1) for size in sizes}, crossed


@pytest.mark.parametrize("limits", KNOWN_DEVICES.values(), ids=KNOWN_DEVICES)
def test_no_limit_is_a_cliff(limits, calls_of):
    cliffs, all_crossed = {}, set()
    known_steps = STEPS_WITHOUT_CORES if limits.is_gpu and not limits.matrix_cores_16bit else {}
    for walk, primitive in itertools.product(WALKS, PRIMITIVES):
        jumps, crossed = jumps_along(walk, primitive, limits, calls_of)
        all_crossed |= crossed
        for size, jump in jumps.items():
            if jump > known_steps.get((walk, primitive, size), LARGEST_JUMP):
                cliffs[walk, primitive, size] = round(jump, 1)
    assert cliffs == {}
    algorithms = {(t.algorithm, t.variant) for t in _C.algorithms_of(limits.is_gpu)}
    if not limits.matrix_cores_16bit:
        algorithms -= MATRIX_CORE_ONLY
    assert algorithms - all_crossed <= UNLIMITED[limits.is_gpu]


@pytest.mark.parametrize("limits", KNOWN_DEVICES.values(), ids=KNOWN_DEVICES)
@pytest.mark.parametrize(
    "trial",
    [
        picture((2048, 2048), (255, 255)),
        picture((2**20,), (48_001,)),
        dense(16, 32, 32, 128, 31),
        dense(8, 512, 512, 14, 3),
        upsampling(512, 256, 2, 4),
    ],
    ids=["picture", "line", "dense", "deep", "upsampling"],
)
def test_half_the_workspace_costs_at_most_three_times_the_time(trial, limits, calls_of):
    for call in calls_of(trial, torch.float32).values():
        plans = {}
        for limit in [512 * MIB >> halvings for halvings in range(31)]:
            with workspace_limit(limit):
                plans[limit] = best_plans(call, choice(), 1, limits)[0]
        for roomier, tighter in itertools.pairwise(plans.values()):
            assert tighter.seconds <= MOST_LOSS_PER_HALVING * roomier.seconds
        # Under the cliff, the last plan that kept to its limit stays.
        kept = [limit for limit, plan in plans.items() if plan.workspace_bytes <= limit]
        weight_bytes = math.prod(trial.weight_shape) * torch.float32.itemsize
        assert min(kept) <= max(4 * weight_bytes, 8 * MIB)
        assert {repr(plans[limit]) for limit in plans if limit <= min(kept)} == {
            repr(plans[min(kept)])
        }
