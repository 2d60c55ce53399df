"""Neighbouring sizes cost alike, by the planner's estimates, wherever an algorithm gives up.

Each walk varies one size, in each dtype and layout. Limits are not listed but found: wherever the
algorithms that can run change between two steps, or the estimate leaps, the steps are halved down
to neighbours.
"""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

import pytest
import torch
from known_devices import H100, KIB, KNOWN_DEVICES
from support import MATRIX_CORE_ONLY, workspace_limit

from torch_convkit import _C
from torch_convkit._plans import best_plans, choice
from torch_convkit._trial import (
    INPUT_GRADIENT,
    OUTPUT,
    PRIMITIVES,
    WEIGHT_GRADIENT,
    Trial,
)

# Beyond what the work itself grows by.
LARGEST_JUMP = 3
# A size of one or two is a kind of layer, such as one without a stride. Leaving it is no limit.
LARGEST_TRIVIAL_SIZE = 2
BF16, F32, F64 = DTYPES = (torch.bfloat16, torch.float32, torch.float64)
PLANES, PIXELS = LAYOUTS = ("contiguous", "channels_last")
GPUS = [name for name, limits in KNOWN_DEVICES.items() if limits.is_gpu]
CPUS = [name for name in KNOWN_DEVICES if name not in GPUS]
WITHOUT_CORES = [name for name in GPUS if not KNOWN_DEVICES[name].matrix_cores_16bit]
WITH_64_KIB = [name for name in GPUS if KNOWN_DEVICES[name].shared_bytes == 64 * KIB]


@dataclass(frozen=True)
class Step:
    """A known jump from `size` to the next. Its `bound` holds only in the cases that it names."""

    walk: str
    size: int
    bound: float
    devices: Collection[str]
    dtypes: Collection[torch.dtype] = DTYPES
    layouts: Collection[str] = LAYOUTS
    primitives: Collection[str] = PRIMITIVES


# Those that docs/numerics.md gives. A bound is the largest estimated jump, rounded up.
KNOWN_STEPS = [
    # A product's sums end at 65,536 terms.
    Step("head_stride", 27, 4, WITHOUT_CORES, [BF16, F32], primitives=[INPUT_GRADIENT]),
    Step("dense_inputs", 7280, 4, ["mi300x"], [F32], [PLANES], [OUTPUT]),
    Step("dense_inputs", 7280, 5, ["h100", "mi300x"], [F32], [PIXELS], [OUTPUT]),
    Step("dense_inputs", 7280, 4, WITHOUT_CORES, [BF16], [PIXELS], [OUTPUT]),
    # The upsampling kernel ends at four strides.
    Step("upsampling_taps", 16, 5, WITHOUT_CORES, [BF16, F32], primitives=[OUTPUT]),
    # Weights no longer stay on the chip, and AMD's float32 has no product over cells.
    Step("abutting_voxel_inputs", 4, 4, ["mi300x"], [F32], [PLANES], [OUTPUT]),
    # Up to 16 taps are summed directly, even where a transform is faster.
    Step("line_taps", 16, 5, ["h100"], [F64], primitives=[WEIGHT_GRADIENT]),
    Step("far_line_taps", 16, 5, ["h100"], [F64], primitives=[WEIGHT_GRADIENT]),
    # A kernel that outgrows the longest line along both axes gets no transform. That line has 4,096
    # values, or the 3,840 in float64 that fit 64 KiB of shared memory.
    Step("picture_taps", 3840, 27, WITH_64_KIB, [F64], primitives=[OUTPUT, INPUT_GRADIENT]),
    Step("picture_taps", 3840, 45, WITH_64_KIB, [F64], primitives=[WEIGHT_GRADIENT]),
    Step("largest_plane_taps", 4096, 74, ["h100"]),
    Step("largest_plane_taps", 4096, 16, WITH_64_KIB, [BF16, F32]),
    Step("largest_plane_taps", 4096, 150, CPUS, primitives=[OUTPUT, INPUT_GRADIENT]),
    Step("largest_plane_taps", 4096, 55_000, CPUS, primitives=[WEIGHT_GRADIENT]),
    # Only the plain direct algorithm takes an axis whose input and output together span 2^29.
    Step("volume_row", 2**28 - 4, 6, GPUS, [F64], primitives=[WEIGHT_GRADIENT]),
    Step("volume_row", 2**28 - 4, 5, CPUS, [F32, F64], primitives=[OUTPUT, INPUT_GRADIENT]),
    Step("volume_row", 2**28 - 4, 9, ["avx512"], DTYPES, [PLANES], [WEIGHT_GRADIENT]),
]
# On a GPU and on a CPU: these have no limit of size, but for that of SHARED_LIMIT_WALK.
UNLIMITED = {
    True: {("direct", "plain")},
    False: {("direct", "plain"), ("direct", "stencil"), ("direct", "volume_stencil")},
}
MOST_LOSS_PER_HALVING = 3
MIB = 2**20


def dense(batch, inputs, outputs, side, taps, **settings):
    return Trial.of_layer(
        batch, inputs, outputs, (side, side), (taps, taps), padding=taps // 2, **settings
    )


def depthwise(batch, channels, side, taps, **settings):
    return dense(batch, channels, channels, side, taps, groups=channels, **settings)


def depthwise_line(batch, channels, length, taps, stride=1, dilation=1):
    settings = {"stride": stride, "dilation": dilation, "padding": taps // 2 * dilation}
    return Trial.of_layer(
        batch, channels, channels, (length,), (taps,), groups=channels, **settings
    )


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
    "bank_taps": (lambda n: dense(4, 1, 32, 256, n), 2, 255),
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
    "line_dilation": (lambda n: depthwise_line(16, 256, 8192, 3, dilation=n), 1, 2048),
    "strided_line_dilation": (lambda n: depthwise_line(16, 256, 8192, 7, 2, n), 1, 512),
    "far_line_taps": (lambda n: depthwise_line(4, 64, 2**15, n, dilation=100), 2, 200),
    "upsampling_stride": (lambda n: upsampling(32, 32, n, 2 * n, groups=32), 1, 80),
    "upsampling_taps": (lambda n: upsampling(32, 32, 4, n, groups=32), 4, 64),
    "head_stride": (lambda n: upsampling(21, 21, n, 2 * n), 1, 40),
    "head_outputs": (lambda n: upsampling(64, n, 2, 4), 1, 200),
    "abutting_inputs": (lambda n: upsampling(8 * n, 128, 2, 2), 3, 128),
    "abutting_voxel_inputs": (
        lambda n: Trial((2, 8 * n, 16, 16, 16), (8 * n, 32, 2, 2, 2), 2, transposed=True),
        3,
        128,
    ),
    "volume_taps": (lambda n: volume(32, (48,) * 3, (n,) * 3, groups=32), 3, 33),
    "dense_volume_taps": (lambda n: volume(8, (32,) * 3, (n,) * 3), 3, 15),
    "volume_channels": (lambda n: volume(n, (32,) * 3, (5,) * 3, groups=n), 1, 256),
    "stack_slices": (lambda n: volume(1, (n, 256, 256), (15, 31, 31)), 8, 2048),
    "stack_taps": (lambda n: volume(1, (128, 256, 256), (n, 31, 31)), 1, 255),
    "stack_plane_taps": (lambda n: volume(1, (32, 512, 512), (9, n, n)), 3, 500),
    # It starts beyond where such tiles outgrow the workspace, whose steps have their own test.
    "largest_plane_taps": (lambda n: volume(1, (4, 8192, 8192), (3, n, n)), 4090, 4100),
    "volume_side": (lambda n: volume(16, (n,) * 3, (7,) * 3, groups=16), 8, 600),
    "small_kernel_volume_side": (lambda n: volume(16, (n,) * 3, (3,) * 3, groups=16), 256, 600),
    "volume_plane_taps": (lambda n: volume(16, (32, 64, 64), (5, n, n), groups=16), 3, 63),
    "volume_depth_taps": (lambda n: volume(16, (512, 32, 32), (n, 5, 5), groups=16), 3, 511),
    "volume_row": (lambda n: volume(2, (2, 3, n), (3,) * 3, groups=2), 2**27, 2**28),
    "pixel_taps": (lambda n: depthwise(16, 64, 56, n), 2, 9),
    "pixel_channels": (lambda n: depthwise(16, n, 56, 3), 4, 64),
    "voxel_taps": (lambda n: volume(32, (32,) * 3, (n,) * 3, groups=32), 4, 7),
    "pair_taps": (lambda n: depthwise(16, 64, 56, n), 9, 90),
    "voxel_pair_taps": (lambda n: volume(32, (32,) * 3, (n,) * 3, groups=32), 7, 33),
}
# All but the plain direct algorithm end on this walk, so it counts for no one's own limit.
SHARED_LIMIT_WALK = "volume_row"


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


def layouts_of(walk):
    """With one channel throughout, the layouts are the same."""
    layer, _, last = WALKS[walk]
    return LAYOUTS if max(layer(last).weight_shape[:2]) > 1 else [PLANES]


def bound_at(walk, size, device, dtype, layout, primitive):
    bounds = (
        step.bound
        for step in KNOWN_STEPS
        if (step.walk, step.size) == (walk, size)
        and device in step.devices
        and dtype in step.dtypes
        and layout in step.layouts
        and primitive in step.primitives
    )
    return min(bounds, default=LARGEST_JUMP)


def jumps_along(walk, dtype, layout, primitive, limits, calls_of):
    """The jump at each limit, by its size, and the algorithms that give up for good on the way."""
    layer, first, last = WALKS[walk]

    @functools.cache
    def facts(size):
        call = calls_of(layer(size), dtype, layout)[primitive]
        return best_plans(call, choice(), 1, limits)[0].seconds, able_algorithms(call, limits)

    def jump(low, high):
        ratio = facts(high)[0] / facts(low)[0]
        return max(ratio, 1 / ratio) / work_ratio(layer(low), layer(high))

    def differ(low, high):
        return facts(low)[1] != facts(high)[1] or jump(low, high) > math.sqrt(LARGEST_JUMP)

    sizes = list(neighbours_at_changes(first, last, differ))
    able = set().union(*(facts(size)[1] for size in sizes if size > LARGEST_TRIVIAL_SIZE))
    return {size: jump(size, size + 1) for size in sizes}, able - facts(last)[1]


@pytest.mark.parametrize("device_name", KNOWN_DEVICES)
def test_no_limit_is_a_cliff(device_name, calls_of):
    limits = KNOWN_DEVICES[device_name]
    cliffs, all_crossed = {}, set()
    for walk in WALKS:
        for case in itertools.product(DTYPES, layouts_of(walk), PRIMITIVES):
            jumps, crossed = jumps_along(walk, *case, limits, calls_of)
            if walk != SHARED_LIMIT_WALK:
                all_crossed |= crossed
            for size, jump in jumps.items():
                if jump > bound_at(walk, size, device_name, *case):
                    cliffs[walk, size, case] = round(jump, 1)
    assert cliffs == {}
    algorithms = {(t.algorithm, t.variant) for t in _C.algorithms_of(limits.is_gpu)}
    if not limits.matrix_cores_16bit:
        algorithms -= MATRIX_CORE_ONLY
    assert algorithms - all_crossed == UNLIMITED[limits.is_gpu]


def estimates_of(calls):
    return [best_plans(call, choice(), 1, H100)[0].seconds for call in calls.values()]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [7, 31])
@pytest.mark.parametrize(("odd", "even"), [(124, 128), (249, 256)])
def test_odd_counts_of_channels_cost_about_what_round_ones_do(odd, even, taps, layout, calls_of):
    seconds = [
        estimates_of(calls_of(depthwise(32, n, 56, taps), BF16, layout)) for n in (odd, even)
    ]
    assert sum(seconds[0]) <= 1.5 * sum(seconds[1])


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_a_line_of_3000_costs_no_more_than_one_of_4096(dtype, calls_of):
    def seconds(n):
        layer = Trial.of_layer(32, 768, 768, (n,), (n,), groups=768, padding=n // 2)
        return sum(estimates_of(calls_of(layer, dtype)))

    assert seconds(3000) <= seconds(4096)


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
