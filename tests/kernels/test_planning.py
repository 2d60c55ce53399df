"""The shared constants and shape functions, `explain` and `device_info`."""

import itertools
import math
from functools import partial
from random import Random

import pytest
import torch
import torch.nn.functional as F
from known_devices import KNOWN_DEVICES
from support import (
    ALL_ENGINES,
    DENSE,
    DEVICE_TYPES,
    ENGINES,
    LAYERS,
    MATRIX_CORE_ONLY,
    WINDING_ENGINES,
    WOUND_LAYERS,
    each_engine,
    solved,
)

import torch_convkit
from torch_convkit import _C, Tile, conv_transpose2d_output_size, explain, fft_tile
from torch_convkit._plans import best_plans, choice, current_plan, exactly, forced, recorded
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, Trial


def test_constants():
    assert _C.TRANSPOSE_PADDING == 64
    assert _C.MAX_LAUNCHES_PER_CHUNK == 7
    assert _C.MAX_WORKGROUP_SIZE == 1024
    assert _C.WORKSPACE_ALIGNMENT == 128


@pytest.mark.parametrize(
    ("image", "tile"),
    [
        ((7, 7), Tile(12, 12, 84)),
        ((14, 14), Tile(18, 18, 180)),
        *((image, Tile(32, 32, 544)) for image in [(1, 1), (7, 14), (28, 28), (2048, 7)]),
    ],
)
def test_default_tile(image, tile):
    assert fft_tile(*image) == tile


def test_default_tile_names_a_bad_size():
    with pytest.raises(ValueError, match=r"height.* 0"):
        fft_tile(0, 7)
    with pytest.raises(TypeError, match=r"width.*7\.5"):
        fft_tile(7, 7.5)


@pytest.mark.parametrize(
    ("threads", "m", "n", "split"),
    [
        (1, 9, 9, (1, 1)),
        (16, 100, 100, (4, 4)),
        (16, 400, 100, (8, 2)),
        (12, 30, 90, (2, 6)),
        (8, 1, 1000, (1, 8)),
        (64, 3, 2, (3, 2)),
    ],
)
def test_split_follows_the_ratio(threads, m, n, split):
    assert _C.split_2d(threads, m, n) == split


def test_split_keeps_its_bounds_and_idles_few_threads():
    sizes = (1, 2, 3, 7, 64, 10**9)
    for threads, m, n in itertools.product(range(1, 34), sizes, sizes):
        rows, columns = _C.split_2d(threads, m, n)
        assert 1 <= rows <= m and 1 <= columns <= n
        assert min(threads, m * n) / 2 < rows * columns <= threads


def test_output_size_is_pytorchs():
    for side, taps, stride, padding, extra, dilation in itertools.product(
        (1, 2, 5), (1, 3, 4), (1, 2, 3), (0, 1, 3), (0, 1, 2), (1, 2)
    ):
        settings = {
            "stride": (stride, 2),
            "padding": (padding, 1),
            "output_padding": (extra, 0),
            "dilation": (dilation, 1),
        }
        input, weight = torch.ones(1, 1, side, 3).double(), torch.ones(1, 1, taps, 2).double()
        try:
            expected = F.conv_transpose2d(input, weight, **settings).shape[2:]
        except RuntimeError:
            expected = (0, 0)
        if min(expected) == 0:
            with pytest.raises(ValueError, match="padding"):
                conv_transpose2d_output_size((side, 3), (taps, 2), **settings)
        else:
            assert conv_transpose2d_output_size((side, 3), (taps, 2), **settings) == expected
            assert torch_convkit.conv_transpose2d(input, weight, **settings).shape[2:] == expected


def test_output_size_is_arm_compute_librarys():
    for side, taps, stride in itertools.product((6, 9), range(1, 6), range(1, 5)):
        for pad, inner_border in itertools.product(range(taps), range(stride)):
            arm = stride * (side - 1) + taps + inner_border - 2 * (taps - 1 - pad)
            ours = conv_transpose2d_output_size(side, taps, stride, taps - 1 - pad, inner_border)
            assert ours == (arm, arm)


def test_dilation_allows_output_padding_at_the_stride(device):
    ones = torch.ones(1, 1, 3, 3, device=device)
    output = torch_convkit.conv_transpose2d(ones, ones, dilation=2, output_padding=1)
    assert output.shape[2:] == conv_transpose2d_output_size(3, 3, 1, 0, 1, 2) == (8, 8)
    expected = F.conv_transpose2d(ones.cpu(), ones.cpu(), dilation=2, output_padding=1)
    torch.testing.assert_close(output.cpu(), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stride": 0}, r"stride.* 0"),
        ({"padding": -1}, r"padding.*-1"),
        ({"padding": 2**62}, f"padding.*{2**62}"),
        ({"kernel_size": (1, 2, 3)}, r"kernel_size.*\(1, 2, 3\)"),
        ({"stride": 2, "output_padding": 2}, r"output_padding 2"),
    ],
)
def test_output_size_names_a_bad_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        conv_transpose2d_output_size(**{"input_size": 3, "kernel_size": 3} | changes)


@each_engine(
    {
        "plain": Trial((2, 1, 7, 7), (3, 1, 5, 5), padding=2),
        "transposed": Trial((2, 2, 4, 4), (2, 3, 3, 3), 2, transposed=True),
    }
)
def test_a_plan_of_one_chunk_keeps_to_the_constants(engine, trial, dtype):
    placed = solved(trial, dtype)[0].to(engine.device)
    with engine.running(trial, placed):
        plan = torch_convkit.explain(trial.ours, *placed.arguments)
        assert plan.workspace_bytes % _C.WORKSPACE_ALIGNMENT == 0
        assert 1 <= plan.launches <= _C.MAX_LAUNCHES_PER_CHUNK
        if engine.algorithm in ("direct", "implicit_gemm"):
            assert plan.tile is None
        else:
            assert plan.tile.bins == plan.tile.height * (1 + plan.tile.width // 2)


def test_large_kernels_go_to_a_spectral_engine(device):
    one = torch.ones(1, device=device)
    image, kernel = one.expand(1, 1, 512, 512), one.expand(1, 1, 65, 65)
    line, taps = one.expand(1, 1, 480_000), one.expand(1, 1, 48_001)
    assert explain(torch_convkit.fft_conv2d, image, kernel, padding="same").tile
    assert explain(torch_convkit.conv_transpose2d, image, kernel).tile
    assert explain(torch_convkit.fft_conv1d, line, taps).tile
    assert explain(torch_convkit.conv_transpose1d, input=line, weight=taps).tile


def test_explain_neither_runs_nor_allocates(device):
    one = torch.ones(1, device=device)
    petabytes = one.expand(2**20, 4, 2**14, 2**14)
    plan = explain(torch_convkit.fft_conv2d, petabytes, one.expand(4, 4, 9, 9))
    assert plan.workspace_bytes <= torch_convkit.get_workspace_limit()


def test_explain_refuses_what_it_cannot_explain():
    ones = torch.ones(1, 1, 4, 4)
    with pytest.raises(ValueError, match=r"function.*conv2d"):
        explain(F.conv2d, ones, ones)
    with pytest.raises(RuntimeError, match="stride"):
        explain(torch_convkit.fft_conv2d, ones, ones, stride=0)
    assert math.isclose(torch_convkit.fft_conv2d(ones, ones).item(), 16, rel_tol=1e-6)


@pytest.mark.parametrize(
    "only",
    [
        {"algorithm": "fused_tiles", "tile": (12, 12)},
        {"algorithm": "direct", "variant": "upsampling"},
        {"algorithm": "winograd"},
        {"algorithm": "direct", "tile": (64, 64)},
        {"algorithm": "staged_tiles", "tile": (62, 62)},
        {"colour": 3},
    ],
    ids=str,
)
def test_a_forced_plan_that_cannot_run_is_an_error(device, only):
    ones = torch.ones(1, 1, 40, 40, device=device)
    name = only.get("algorithm", "colour=3")
    with forced(choice(**only)):
        for call in (torch_convkit.fft_conv2d, partial(explain, torch_convkit.fft_conv2d)):
            with pytest.raises(RuntimeError, match=f"forced plan.*{name}.*cannot run"):
                call(ones, ones)
    assert torch_convkit.fft_conv2d(ones, ones).item() == pytest.approx(1600)


def test_a_choice_is_forced_only_on_its_roles(device):
    operands = solved(DENSE, torch.float32)[0].to(device)
    usual = DENSE.plans(operands)
    with forced(choice("staged_tiles", tile=(10, 10)), [_C.Role.INPUT]):
        plans = DENSE.plans(operands)
    assert [name for name in plans if repr(plans[name]) != repr(usual[name])] == [INPUT_GRADIENT]


@pytest.mark.parametrize("device_type", DEVICE_TYPES)
def test_the_lists_that_the_planner_fills_leave_no_device_untested(device_type):
    general = {engine.algorithm for engine in ENGINES if engine.device == device_type}
    assert general >= {"direct", "fused_tiles", "staged_tiles"}
    assert any(engine.device == device_type for engine in WINDING_ENGINES)


# These take only layers of their own kind, and each has its own file of tests. Any other algorithm
# that the common layers miss would go untested, so this list must not come from the planner.
SPECIALISTS = (
    "channels",
    "pixels",
    "pairs",
    "line_bands",
    "decimation",
    "tap_blocks",
    "far_taps",
    "kept_weights",
)


@pytest.mark.parametrize(
    "engine", [engine for engine in ALL_ENGINES if engine.variant not in SPECIALISTS], ids=str
)
def test_every_algorithm_takes_one_of_the_common_layers(engine):
    assert any(engine.takes(trial, torch.bfloat16) for trial in LAYERS.values())


@pytest.mark.parametrize("limits", KNOWN_DEVICES.values(), ids=KNOWN_DEVICES)
def test_a_plans_choices_force_that_very_plan(limits):
    random, kinds = Random(0), set()
    volumes = [Trial((2, 4, 9, 12, 11), (n, 1, 3, 3, 3), padding=1, groups=4) for n in (4, 8)]
    layers = [(t, torch.bfloat16) for t in (*LAYERS.values(), *WOUND_LAYERS.values(), *volumes)]
    layers.append((Trial.of_layer(2, 8, 8, (256,), (9,), padding=4, groups=8), torch.bfloat16))
    layers.append((Trial.of_layer(2, 8, 8, (256,), (3,), dilation=70, groups=8), torch.float32))
    for size in ((9, 11), (5, 9, 11)):
        many_groups = Trial.of_layer(2, 19, 19, size, (3,) * len(size), padding=1, groups=19)
        layers.append((many_groups, torch.float32))
        abutting = Trial.of_layer(2, 24, 8, size, (2,) * len(size), stride=2, transposed=True)
        layers.append((abutting, torch.bfloat16))
    for trial, dtype in layers:
        operands = solved(trial, dtype)[0]
        for laid_out in (operands, operands.with_channels_last()):
            for call, traits in itertools.product(
                trial.calls(laid_out).values(), _C.algorithms_of(limits.is_gpu)
            ):
                plans = best_plans(call, choice(traits.algorithm, traits.variant), 200, limits)
                assert plans == sorted(plans, key=lambda plan: plan.seconds)
                for plan in random.sample(plans, min(len(plans), 3)):
                    only = exactly(plan.algorithm, plan.variant, plan.choices)
                    again = best_plans(call, only, 2, limits)
                    assert {(repr(each), each.seconds) for each in again} == {
                        (repr(plan), plan.seconds)
                    }
                    kinds.add((plan.algorithm, plan.variant))
    expected = {(t.algorithm, t.variant) for t in _C.algorithms_of(limits.is_gpu)}
    if not limits.matrix_cores_16bit:
        expected -= MATRIX_CORE_ONLY
    assert kinds == expected


@pytest.mark.parametrize("limits", KNOWN_DEVICES.values(), ids=KNOWN_DEVICES)
def test_a_volumes_first_stride_phase_does_not_choose_for_all(limits, calls_of):
    """It has one tap along the depth, and the other has two."""
    trial = Trial((1, 128, 32, 32, 32), (128, 1, 3, 3, 3), 2, 1, groups=128, transposed=True)
    call = calls_of(trial, torch.float32)[OUTPUT]
    chosen, plain = (
        best_plans(call, only, 1, limits)[0] for only in (choice(), choice("direct", "plain"))
    )
    assert chosen.seconds <= plain.seconds


def test_calls_that_differ_only_in_a_stride_do_not_share_a_plan():
    image, kernel = torch.empty(2, 16, 64, 64), torch.empty(16, 1, 3, 3)
    for view in (image, image.mT, image.contiguous(memory_format=torch.channels_last), image):
        call = recorded(torch_convkit.fft_conv2d, view, kernel, groups=16)
        assert current_plan(call).seconds == best_plans(call, choice())[0].seconds


def test_cpu_facts():
    info = torch_convkit.device_info("cpu")
    assert (info.backend, info.alignment) == ("cpu", 128)
    assert info.wavefront_size == {"portable": 4, "avx2": 8, "avx512": 16}[info.name]


@pytest.mark.gpu
def test_gpu_facts_are_pytorchs():
    info, properties = torch_convkit.device_info("cuda"), torch.cuda.get_device_properties(0)
    assert info == torch_convkit.device_info(0) == torch_convkit.device_info(torch.device("cuda:0"))
    assert info.backend == _C.BACKEND != "cpu"
    assert properties.name in info.name
    assert info.wavefront_size == properties.warp_size
    assert (info.max_workgroup_size, info.alignment) == (1024, 128)
    assert info.shared_memory_bytes >= 48 * 2**10


def test_device_info_names_a_bad_device():
    with pytest.raises(ValueError, match=r"device.*meta"):
        torch_convkit.device_info("meta")
    with pytest.raises(RuntimeError, match="cuda:99"):
        torch_convkit.device_info("cuda:99")


@pytest.mark.parametrize(
    ("kernel", "has_fft"), [((3, 100_000), True), ((100_000, 3), True), ((8500, 5000), False)]
)
def test_the_largest_kernels_that_get_a_transform(device, kernel, has_fft):
    one = torch.ones(1, device=device)
    image = one.expand(1, 1, 2 * kernel[0], 2 * kernel[1])
    plan = torch_convkit.explain(torch_convkit.fft_conv2d, image, one.expand(1, 1, *kernel))
    assert (plan.tile is not None) == has_fft


@pytest.mark.parametrize("is_tall", [False, True], ids=["wide", "tall"])
def test_filters_near_the_longest_line_cost_alike(device, is_tall):
    one = torch.ones(1, device=device)
    longest = 8192 if is_tall else 4096

    def estimate(length):
        image, kernel = ((side, 64) if is_tall else (64, side) for side in (longest, length))
        operands = one.expand(1, 1, *image), one.expand(1, 1, *kernel)
        return current_plan(recorded(torch_convkit.fft_conv2d, *operands, padding="same")).seconds

    seconds = [estimate(longest + more) for more in (-1000, -100, -1, 0, 1, 100)]
    assert max(seconds) <= 2 * min(seconds)
