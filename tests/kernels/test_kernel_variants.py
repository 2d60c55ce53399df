"""Every tile, matrix shape, instruction set and division of work that a plan can name."""

import math
from dataclasses import replace

import pytest
import torch
from known_devices import KIB, KNOWN_DEVICES
from support import (
    ALL_ENGINES,
    DENSE,
    DENSE_LAYERS,
    DEPTHWISE,
    ENGINES,
    FEW_TARGETS,
    HALF_DTYPES,
    LAYERS,
    REAL_DTYPES,
    SPECTRAL_ENGINES,
    TRAITS,
    Engine,
    assert_accurate,
    assert_engine_matches_pytorch,
    assert_matches_pytorch,
    cpu_threads,
    each_dtype,
    each_engine,
    each_trial,
    forward_call,
    solved,
)

import torch_convkit
from torch_convkit import _C
from torch_convkit._planning import device_limits
from torch_convkit._plans import best_plans, forced
from torch_convkit._trial import OUTPUT, WEIGHT_GRADIENT, Trial, channels_last, train

CPU_ENGINES = [engine for engine in ENGINES if engine.device == "cpu"]
ALL_CPU_ENGINES = [engine for engine in ALL_ENGINES if engine.device == "cpu"]
DIRECT_CPU_ENGINES = [engine for engine in ALL_CPU_ENGINES if not TRAITS[engine].is_spectral]
CHANNEL_LANES = [engine for engine in ALL_CPU_ENGINES if engine.variant != "plain"]
CPU_STENCIL = Engine("cpu", "direct", "stencil")
IMPLICIT_GEMM = Engine("cuda", "implicit_gemm")
MATRIX_ENGINES = [IMPLICIT_GEMM, Engine("cuda", "staged_tiles")]
LARGE_TILES = Engine("cuda", "large_tiles")
ALL_LARGE_TILES = [engine for engine in ALL_ENGINES if engine.algorithm == "large_tiles"]
TILED_ENGINES = [engine for engine in SPECTRAL_ENGINES if engine != LARGE_TILES]
DEFAULT_SIDES = (12, 18, 32)
LEAST_SHARED_BYTES = 64 * KIB
# That is room for tiles up to this side,
LARGEST_SIDE_EVERYWHERE = 72
# but for fused_sum, which needs more for each tile, only up to this one.
LARGEST_SUMMED_SIDE_EVERYWHERE = 64
# The columns of a matrix product that plain FMA has a kernel for.
WIDEST_EVERYWHERE = 64
GEMM_DTYPES = (*HALF_DTYPES, torch.float32)

# More than one of the largest tile along each axis.
SEVERAL_TILES = Trial((2, 2, 150, 141), (2, 1, 5, 4), padding=(2, 1), groups=2)
# More than one of the widest matrix shape, in the output and in both gradients.
WIDE = Trial((3, 136, 10, 11), (144, 136, 3, 2), padding=1)
# Room for every 16-bit value, in rows and pixels that end in part of a vector.
SCALINGS = {
    "plain": Trial((1, 37, 42, 43), (37, 1, 1, 1), groups=37, has_bias=False),
    "spread": Trial((1, 37, 42, 43), (37, 1, 1, 1), 2, groups=37, transposed=True, has_bias=False),
}
MANY_CHANNELS = {
    "depthwise": Trial((3, 37, 20, 19), (37, 1, 9, 6), padding=(4, 2), groups=37),
    "multiplier": Trial((2, 19, 9, 33), (38, 1, 4, 5), (1, 2), 2, (2, 1), groups=19),
    "upsampling": Trial((2, 35, 9, 17), (35, 1, 4, 4), 2, 1, groups=35, transposed=True),
    "transposed": Trial((2, 140, 7, 9), (140, 75, 3, 4), 2, 1, transposed=True),
    "dense": WIDE,
}
SMALL_PLANES = {
    "tiny": Trial((130, 3, 7, 7), (3, 1, 13, 13), padding=6, groups=3),
    "kernel_beyond_image": Trial((33, 2, 14, 17), (2, 1, 31, 40), padding=(15, 20), groups=2),
    "dilated": Trial((5, 2, 21, 30), (6, 1, 4, 5), 1, (0, 9), (3, 2), groups=2),
    "transposed": Trial((40, 2, 9, 16), (2, 1, 6, 19), 1, (2, 3), groups=2, transposed=True),
}
FOLDABLE = {
    "whole_packets": Trial((2, 16, 9, 7), (16, 8, 4, 4), 2, 1, transposed=True),
    "uneven_phases": Trial(
        (2, 10, 6, 7), (10, 3, 5, 7), (2, 3), (3, 1), 1, 2, True, output_padding=(1, 2)
    ),
}


def each_of(engines):
    return pytest.mark.parametrize("engine", [engine.param() for engine in engines])


def assert_accurate_in_both_formats(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    for laid_out in (operands, operands.map(channels_last)):
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


def largest_sure_side(engine, limits):
    is_cramped = engine.algorithm == "fused_sum" and limits.shared_bytes <= LEAST_SHARED_BYTES
    return LARGEST_SUMMED_SIDE_EVERYWHERE if is_cramped else LARGEST_SIDE_EVERYWHERE


def test_the_default_tiles_fit_the_chip():
    assert set(DEFAULT_SIDES) <= set(_C.CHIP_TILE_SIDES)


@pytest.mark.parametrize("side", _C.CHIP_TILE_SIDES)
@each_of(TILED_ENGINES)
def test_every_square_tile(engine, side):
    tile = (side, side)
    operands = solved(SEVERAL_TILES, torch.float32)[0]
    if OUTPUT not in engine.plans(SEVERAL_TILES, operands, tile=tile):
        assert engine.device == "cuda" and side > largest_sure_side(engine, device_limits("cuda"))
        with forced(engine.choice(tile=tile)), pytest.raises(RuntimeError, match="cannot run"):
            SEVERAL_TILES.ours(*operands.to(engine.device).arguments)
        return
    for dtype in GEMM_DTYPES:
        assert_engine_matches_pytorch(engine, SEVERAL_TILES, dtype, tile=tile)


@each_dtype(GEMM_DTYPES)
@pytest.mark.parametrize("engine", [e for e in TILED_ENGINES if e.device == "cuda"], ids=str)
def test_known_gpus_have_plans_for_the_sure_tiles(engine, dtype):
    call = forward_call(SEVERAL_TILES, dtype)
    for limits in filter(lambda each: each.is_gpu, KNOWN_DEVICES.values()):
        for side in _C.CHIP_TILE_SIDES:
            plans = best_plans(call, engine.choice(tile=(side, side)), limits=limits)
            assert plans or side > largest_sure_side(engine, limits), (limits.name, side)


@pytest.mark.parametrize("side", DEFAULT_SIDES)
@each_engine(LAYERS, engines=TILED_ENGINES)
def test_default_tiles_on_every_kind_of_layer(engine, trial, dtype, side):
    assert_engine_matches_pytorch(engine, trial, dtype, tile=(side, side))


@pytest.mark.parametrize("tile", [(8, 5), (10, 7), (14, 9), (54, 35), (16, 250), (490, 6)], ids=str)
@each_engine({"dense": DENSE}, (torch.float32, torch.float64), CPU_ENGINES[1:])
def test_cpu_tiles_of_any_smooth_size(engine, trial, dtype, tile):
    assert_engine_matches_pytorch(engine, trial, dtype, tile=tile)


@pytest.mark.parametrize("axis", ["height", "width"])
@pytest.mark.parametrize("groups", [1, 2], ids=["dense", "depthwise"])
@each_dtype((torch.float32, torch.float64))
@each_of(ALL_LARGE_TILES)
def test_large_tiles_of_every_radix(engine, dtype, groups, axis):
    least_height, least_width = 32, 16
    image = (2100, 9) if axis == "height" else (9, 2100)
    trial = Trial((1, 2, *image), (2, 2 // groups, 3, 3), padding=1, groups=groups)
    operands = solved(trial, dtype)[0].to(engine.device)
    tested = set()
    for multiple in (*range(1, 49), 64, 96, 128):
        factors = (multiple, 1) if axis == "height" else (1, multiple)
        tile = (least_height * factors[0], least_width * factors[1])
        if OUTPUT in engine.plans(trial, operands, tile=tile):
            assert_engine_matches_pytorch(engine, trial, dtype, tile=tile)
            tested.add(multiple)
    assert tested >= {1, 2, 3, 4, 12, 32, 48}


@pytest.mark.parametrize("tile", [(32, 16), (64, 48), (128, 160)], ids=str)
@each_engine(
    {"line": Trial((2, 2, 1, 9001), (4, 2, 1, 401), padding=(0, 200))},
    REAL_DTYPES[2:],
    [*CPU_ENGINES[1:], *ALL_LARGE_TILES],
)
def test_a_long_line_wound_into_tiles(engine, trial, dtype, tile):
    assert_engine_matches_pytorch(engine, trial, dtype, tile=tile)


@each_engine(
    {
        "wide": Trial((1, 2, 4, 4300), (2, 1, 2, 4201), padding=(1, 40), groups=2),
        "tall": Trial((1, 1, 8400, 7), (2, 1, 8301, 2), (1, 2), (9, 1)),
    },
    REAL_DTYPES[1:],
    [*CPU_ENGINES[1:], *ALL_LARGE_TILES],
)
def test_a_filter_that_no_line_holds_is_wound_too(engine, trial, dtype):
    plans = engine.plans(trial, solved(trial, dtype)[0])
    assert [plan.choices["wound_height"] > 0 for plan in plans.values()] == [True] * 3
    assert_engine_matches_pytorch(engine, trial, dtype)


@pytest.mark.usefixtures("instruction_set")
@each_engine(MANY_CHANNELS, REAL_DTYPES, CHANNEL_LANES)
def test_more_channels_than_a_vector_has_lanes(engine, trial, dtype):
    assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.parametrize("width", [24, 21], ids=["aligned", "ragged"])
@pytest.mark.parametrize("side", [3, 5, 7])
@each_dtype(GEMM_DTYPES)
@each_of([Engine("cuda", "direct", "stencil")])
def test_small_square_filters_in_registers(engine, dtype, side, width):
    for padding in (side // 2, 0, side + 2):
        trial = Trial((3, 40, 37, width), (40, 1, side, side), padding=padding, groups=40)
        assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.parametrize("taps", [*range(1, 9), 23])
def test_sliding_taps_of_every_width(taps):
    for width in (*range(1, 10), 300):
        trial = Trial((2, 3, 21, width + taps - 1), (3, 1, 20, taps), padding=(9, 0), groups=3)
        assert_engine_matches_pytorch(CPU_STENCIL, trial, torch.float32)


@each_engine(SMALL_PLANES, REAL_DTYPES, [CPU_STENCIL])
def test_sliding_taps_skip_the_padding(engine, trial, dtype):
    assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("taps", [(3, 3), (7, 1), (2, 4), (5, 5, 5), (2, 1, 2)], ids=str)
@each_dtype(REAL_DTYPES)
def test_channels_last_pixels_are_summed_where_they_lie(dtype, taps, transposed):
    engine = Engine("cpu", "direct", "pixels" if len(taps) == 2 else "volume_pixels")
    for width, groups, padding in ((7, 16, 0), (24, 37, 3)):
        size = (8,) * (len(taps) - 1) + (width,)
        trial = Trial((2, groups, *size), (groups, 1, *taps), 1, padding, 1, groups, transposed)
        operands, references = solved(trial, dtype)
        assert_accurate(
            trial, operands, engine.train(trial, operands.map(channels_last)), references
        )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("taps", "stride"), [(4, 2), (3, 2), (9, 4), (2, 3), (64, 32)])
@each_dtype(GEMM_DTYPES)
def test_channels_last_upsampling_by_phases(taps, stride, dtype):
    engine = Engine("cpu", "direct", "pixels")
    for width, padding, extra in ((1, 0, 0), (17, taps // 3, stride - 1)):
        trial = Trial((2, 19, 3, width), (19, 1, taps, taps), stride, padding, 1, 19, True, extra)
        operands, references = solved(trial, dtype)
        assert_accurate(
            trial, operands, engine.train(trial, operands.map(channels_last)), references
        )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("stride", [2, 3, 4, 7, 32])
@each_dtype(REAL_DTYPES[1:])
def test_upsampling_by_repeated_samples(dtype, stride):
    engine = Engine("cpu", "direct", "upsampling")
    for width, terms, padding in ((1, 1, 0), (9, 2, stride // 2), (300, 3, stride + 1)):
        trial = Trial(
            (2, 2, 35, width), (2, 2, 3, terms * stride), (2, stride), (1, padding), 1, 2, True, 1
        )
        assert_engine_matches_pytorch(engine, trial, dtype)


@pytest.mark.parametrize("columns", [16, 64, 128])
@each_engine({"wide": WIDE}, GEMM_DTYPES, MATRIX_ENGINES)
def test_every_matrix_width(engine, trial, dtype, columns, monkeypatch):
    operands, references = solved(trial, dtype)
    is_widest = columns > WIDEST_EVERYWHERE
    # On some GPUs, float32 reaches the matrix cores only as TF32.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", is_widest)
    for laid_out in (operands, operands.map(channels_last)):
        if OUTPUT not in engine.plans(trial, laid_out, gemm_columns=columns):
            # It needs matrix cores, and more shared memory than some GPUs have.
            assert is_widest
            continue
        results = engine.train(trial, laid_out, gemm_columns=columns)
        assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("stride", "taps"), [(1, 1), (1, 2), (1, 7), (2, 4), (2, 5), (4, 8), (4, 11)]
)
@each_of(
    [
        engine
        for engine in ALL_ENGINES
        if engine.algorithm == "direct" and engine.variant in ("plain", "channel_lanes")
    ]
)
def test_direct_kernels_for_common_strides(engine, stride, taps, transposed):
    trial = Trial((2, 4, 37, 21), (4, 2, taps, 3), stride, (taps // 2, 1), 1, 2, transposed)
    for dtype in (torch.bfloat16, torch.float32):
        assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.parametrize("folds", [0, 1, 2])
@each_engine(FOLDABLE, GEMM_DTYPES, [IMPLICIT_GEMM])
def test_stride_phases_folded_or_apart(engine, trial, dtype, folds):
    operands, references = solved(trial, dtype)
    for laid_out in (operands, operands.map(channels_last)):
        assert engine.plans(trial, laid_out, folds=folds)[OUTPUT].choices["folds"] == folds
        assert_accurate(trial, operands, engine.train(trial, laid_out, folds=folds), references)


@each_engine(FEW_TARGETS, GEMM_DTYPES, [Engine("cuda", "implicit_gemm", "patches")])
def test_patches_multiplied_before_their_taps_are_summed(engine, trial, dtype):
    assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.parametrize("splits", [1, 2, 3])
@pytest.mark.parametrize(
    ("engine", "role"),
    [
        Engine("cuda", "fused_tiles").param(OUTPUT),
        Engine("cuda", "fused_sum").param(WEIGHT_GRADIENT),
        IMPLICIT_GEMM.param(WEIGHT_GRADIENT),
    ],
)
def test_work_split_between_workgroups(engine, role, splits):
    operands, _ = solved(DEPTHWISE, torch.float32)
    plan = engine.plans(DEPTHWISE, operands, splits=splits)[role]
    assert (plan.algorithm, plan.choices["splits"]) == (engine.algorithm, splits)
    with DEPTHWISE.forced_where_possible(operands.to("cuda"), engine.choice(splits=splits)):
        assert_matches_pytorch(DEPTHWISE, "cuda", torch.float32)


@pytest.mark.gpu
@each_dtype(REAL_DTYPES)
def test_workgroups_share_the_columns_of_a_lines_weight_gradient(dtype):
    line = Trial((2, 3, 1, 5001), (3, 1, 1, 9), padding=(0, 4), groups=3)
    engine = Engine("cuda", "direct", "plain")
    operands, _ = solved(line, dtype)
    assert engine.plans(line, operands, splits=6)[WEIGHT_GRADIENT].choices["splits"] == 6
    with line.forced_where_possible(operands.to("cuda"), engine.choice(splits=6)):
        assert_matches_pytorch(line, "cuda", dtype)


@each_engine(DENSE_LAYERS | {"wide": WIDE}, GEMM_DTYPES, MATRIX_ENGINES)
def test_without_matrix_cores(engine, trial, dtype, monkeypatch):
    monkeypatch.setenv("CONVKIT_MATRIX_CORES", "0")
    plans = engine.plans(trial, solved(trial, dtype)[0])
    assert [plan.choices["matrix_cores"] for plan in plans.values()] == [0] * 3
    assert_engine_matches_pytorch(engine, trial, dtype)


@each_dtype(HALF_DTYPES)
@pytest.mark.gpu
def test_matrix_cores_are_used_where_there_are_any(dtype, monkeypatch):
    monkeypatch.delenv("CONVKIT_MATRIX_CORES", raising=False)
    plan = IMPLICIT_GEMM.plans(WIDE, solved(WIDE, dtype)[0])[OUTPUT]
    assert plan.choices["matrix_cores"] == device_limits("cuda").matrix_cores_16bit
    assert_engine_matches_pytorch(IMPLICIT_GEMM, WIDE, dtype, positive=True)


@pytest.mark.parametrize("positive", [False, True])
@each_engine(DENSE_LAYERS | {"wide": WIDE}, engines=MATRIX_ENGINES)
def test_tf32_follows_pytorchs_convolution_switch(engine, trial, dtype, positive, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert_engine_matches_pytorch(engine, trial, dtype, positive)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert_engine_matches_pytorch(engine, trial, dtype, positive)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


@each_engine({"depthwise": DEPTHWISE}, (torch.float32, torch.complex64))
def test_tf32_leaves_alone_what_mixes_no_channels(engine, trial, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert_engine_matches_pytorch(engine, trial, dtype)


@pytest.mark.usefixtures("instruction_set")
@each_engine(LAYERS, REAL_DTYPES, ALL_CPU_ENGINES)
def test_every_instruction_set(engine, trial, dtype):
    assert_accurate_in_both_formats(engine, trial, dtype)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("lay_out", [torch.clone, channels_last])
@each_engine(SCALINGS, HALF_DTYPES, DIRECT_CPU_ENGINES)
def test_every_instruction_set_rounds_each_16_bit_value_as_pytorch(engine, trial, dtype, lay_out):
    bits = torch.arange(math.prod(trial.input_shape)).to(torch.int16)
    input = lay_out(bits.view(dtype).view(trial.input_shape))
    # These products are exact in float32, and many lie halfway between two results.
    weight = torch.full(trial.weight_shape, 1.5, dtype=dtype)
    operands = replace(trial.draw(dtype), input=input, weight=weight)
    with engine.running(trial, operands):
        result = trial.ours(input, weight)[..., :: trial.stride, :: trial.stride]
    expected = (input.float() * 1.5).to(dtype)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.usefixtures("instruction_set")
def test_every_instruction_set_repacks():
    riri = torch.arange(4 * 131, dtype=torch.float16).view(-1, 4)
    rrii = riri[:, [0, 2, 1, 3]]
    assert torch.equal(torch_convkit.half_complex_repack(riri), rrii)
    assert torch.equal(torch_convkit.half_complex_pack(*riri.chunk(2, -1)), rrii)
    assert torch.equal(torch.cat(torch_convkit.half_complex_unpack(rrii), -1), riri)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("CONVKIT_CPU_ISA", "sse9")
    with pytest.raises(RuntimeError, match=r"CONVKIT_CPU_ISA.*sse9"):
        train(DENSE.ours, DENSE.draw(torch.float32))


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@each_engine(LAYERS | {"several_tiles": SEVERAL_TILES}, engines=ALL_CPU_ENGINES)
def test_any_thread_count(engine, trial, dtype, threads):
    operands, references = solved(trial, dtype)
    with cpu_threads(threads):
        assert max(p.choices["threads"] for p in engine.plans(trial, operands).values()) <= threads
        results = engine.train(trial, operands)
    assert_accurate(trial, operands, results, references)


@each_trial(
    {
        "small_kernel": Trial((1, 1, 1024, 1024), (1, 1, 3, 3)),
        "large_kernel": Trial((1, 1, 1024, 1024), (1, 1, 129, 129)),
    }
)
def test_one_large_image_takes_every_thread(trial):
    operands = trial.draw(torch.float32)
    with cpu_threads(4):
        assert [plan.choices["threads"] for plan in trial.plans(operands).values()] == [4, 4, 4]
