"""The workspace limit, and layers that are large or many."""

import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    ALL_ENGINES,
    LAYERS,
    assert_accurate,
    assert_matches_pytorch,
    cpu_threads,
    each_dtype,
    each_engine,
    each_trial,
    solved,
    workspace_limit,
)

import torch_convkit
from torch_convkit._plans import choice, current_plan, forced, recorded
from torch_convkit._trial import (
    INPUT_GRADIENT,
    OUTPUT,
    Operands,
    Trial,
    channels_last,
    train,
)

KIB, MIB, GIB = 2**10, 2**20, 2**30
# The spectra of each take several times the tight limit.
TIGHT_LIMIT = 256 * KIB
CHUNKED = {
    "depthwise": Trial((6, 12, 50, 60), (12, 1, 7, 7), padding=3, groups=12),
    "dense": Trial((5, 22, 40, 30), (18, 11, 5, 5), padding=2, groups=2),
    "transposed": Trial((5, 24, 20, 15), (24, 10, 4, 4), 2, 1, transposed=True),
}
# Ready spectra are kept whole or not at all.
CHUNKING_ENGINES = [engine for engine in ALL_ENGINES if engine.variant != "ready_spectra"]
READY_ENGINES = [engine for engine in ALL_ENGINES if engine not in CHUNKING_ENGINES]
GPU_ENGINES = [engine for engine in CHUNKING_ENGINES if engine.device == "cuda"]
KERNELS_OF_32_BITS = {
    "points",
    "stencil",
    "patches",
    "cells",
    "kept_weights",
    "toeplitz",
    "pairs",
    "line_bands",
    "upsampling",
    "decimation",
    "tap_blocks",
    "lines",
    "far_taps",
    "matrix_tiles",
    "matrix_lines",
    "fused_lines",
}


def peak_gpu_bytes(call):
    """What `call` returns, and the most that it held at once, before the allocator's rounding."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = call()
    return result, torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


def resident_bytes():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()


def test_a_cpus_kept_workspace_is_counted_and_serves_one_call_at_a_time():
    trial = Trial((4, 24, 64, 64), (24, 24, 15, 15), padding=7, has_bias=False)
    calls = [trial.draw(torch.float32, seed=seed).arguments for seed in range(4)] * 3
    profiler = torch.autograd.profiler.profile(use_kineto=False, profile_memory=True)
    with cpu_threads(1), forced(choice("staged_tiles")):
        planned = torch_convkit.explain(trial.ours, *calls[0]).workspace_bytes
        with profiler:
            alone = [trial.ours(*arguments) for arguments in calls]
        with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            together = list(pool.map(lambda arguments: trial.ours(*arguments), calls))
    assert MIB <= planned <= 32 * MIB
    assert [event.nbytes() for event in profiler.kineto_results.events()].count(planned) == len(
        calls
    )
    assert all(map(torch.equal, alone, together))


def test_the_limit_can_be_read_and_set():
    assert torch_convkit.get_workspace_limit() == 512 * MIB
    with workspace_limit(12345):
        assert torch_convkit.get_workspace_limit() == 12345


@pytest.mark.parametrize(("limit", "error"), [(-1, ValueError), (1.5, TypeError), ("1", TypeError)])
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match=f"nbytes.*{limit}"):
        torch_convkit.set_workspace_limit(limit)
    assert torch_convkit.get_workspace_limit() == 512 * MIB


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels_last"])
@each_engine(CHUNKED, (torch.bfloat16, torch.float32, torch.float64), CHUNKING_ENGINES)
def test_work_in_chunks_under_a_tight_limit(engine, trial, dtype, layout):
    operands, references = solved(trial, dtype)
    placed = operands.map(layout).to(engine.device)
    # Each CPU thread needs a little of its own.
    with workspace_limit(TIGHT_LIMIT), cpu_threads(2), engine.running(trial, placed):
        assert all(plan.workspace_bytes <= TIGHT_LIMIT for plan in trial.plans(placed).values())
        results = train(trial.ours, placed)
    assert_accurate(trial, operands, results, references)


@each_engine(CHUNKED, engines=CHUNKING_ENGINES)
def test_a_nan_stays_local_across_chunks(engine, trial, dtype):
    operands = trial.draw(dtype)
    operands.input[2, 7, 9, 11] = float("nan")
    with workspace_limit(TIGHT_LIMIT), cpu_threads(2):
        output = engine.train(trial, operands)[OUTPUT]
    assert torch.equal(output.isnan().cpu(), trial.references(operands)[OUTPUT].isnan())


@pytest.mark.parametrize("limit", [0, 2**64])
@each_dtype((torch.float32, torch.float64))
@each_trial(LAYERS)
def test_extreme_limits_still_give_right_results(device, trial, dtype, limit):
    with workspace_limit(limit):
        assert_matches_pytorch(trial, device, dtype)


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels_last"])
@each_engine(CHUNKED, engines=GPU_ENGINES)
def test_a_gpu_call_takes_no_more_than_its_plan_says(engine, trial, dtype, layout):
    placed = trial.draw(dtype).map(layout).to(engine.device)
    with workspace_limit(TIGHT_LIMIT), engine.running(trial, placed) as plan:
        output, forward_peak = peak_gpu_bytes(lambda: trial.ours(*placed.arguments))
        without_bias = Operands(placed.input, placed.weight, None, placed.grad_output)
        results, peak = peak_gpu_bytes(lambda: train(trial.ours, without_bias))
    assert forward_peak <= output.nbytes + plan.workspace_bytes
    assert peak <= sum(result.nbytes for result in results.values()) + TIGHT_LIMIT


@pytest.mark.gpu
def test_a_weight_whose_strides_need_64_bits_gets_its_own_plan():
    trial = Trial((1, 1, 8, 8), (2, 1, 3, 3), has_bias=False)
    placed = trial.draw(torch.float16).to("cuda")
    expected = trial.ours(*placed.arguments)
    storage = torch.empty(2**31 + 9, dtype=torch.float16, device="cuda")
    spread = storage.as_strided(trial.weight_shape, (2**31, 9, 3, 1)).copy_(placed.weight)
    torch.testing.assert_close(trial.ours(placed.input, spread), expected)


@pytest.mark.gpu
@each_dtype((torch.bfloat16, torch.float32))
@pytest.mark.parametrize("length", [3000, 32_768])
def test_a_causal_call_copies_neither_operand(length, dtype):
    input = torch.randn(8, 64, length, device="cuda", dtype=torch.bfloat16)
    kernel = input[0].to(dtype, copy=True)

    def convolve():
        return torch_convkit.convolve(input, kernel, "causal", dim=-1)

    def by_torch_fft():
        spectra = [torch.fft.rfft(each.float(), 2 * length) for each in (input, kernel)]
        return torch.fft.irfft(spectra[0] * spectra[1])[..., :length].to(input.dtype)

    output, peak = peak_gpu_bytes(convolve)
    assert peak <= output.nbytes + current_plan(recorded(convolve)).workspace_bytes
    if dtype == input.dtype:
        assert peak <= peak_gpu_bytes(by_torch_fft)[1] / 3


def test_a_large_dense_layer_stays_under_2_gib(device):
    trial = Trial((1, 128, 768, 1024), (64, 128, 7, 7), padding=3, has_bias=False)
    corner = Trial((1, 128, 12, 12), trial.weight_shape, padding=3, has_bias=False)
    operands = corner.draw(torch.float32)
    input = torch.zeros(trial.input_shape, device=device)
    input[..., -12:, -12:] = operands.input
    weight = operands.weight.to(device)
    if device.type == "cuda":
        output, peak = peak_gpu_bytes(lambda: trial.ours(input, weight))
    else:
        output = trial.ours(input, weight)
        peak = output.nbytes + torch_convkit.explain(trial.ours, input, weight).workspace_bytes
    assert input.nbytes + weight.nbytes + peak < 2 * GIB
    assert_accurate(corner, operands, {OUTPUT: output[..., -12:, -12:]})


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels_last"])
@each_dtype((torch.float16, torch.bfloat16, torch.float32))
@each_trial(CHUNKED | {"line": Trial((5, 6, 300), (6, 1, 7), padding=3, groups=6)})
def test_a_batch_in_slabs(device, trial, dtype, layout):
    """As a float16 weight gradient is that is too large for offsets of 32 bits."""
    operands, references = solved(trial, dtype)
    with forced(choice(slab_cells=1, slab_samples=4)):
        results = train(trial.ours, operands.map(layout).to(device))
    assert_accurate(trial, operands, results, references)


def assert_ends_are_right(ends, batch, engines, layout=torch.contiguous_format):
    """Runs a batch of zeros between the two samples of `ends`, so that all results are known."""
    operands, references = solved(ends, torch.bfloat16)

    def spread(pair):
        shape = (batch, *pair.shape[1:])
        images = torch.empty(shape, dtype=pair.dtype, device="cuda", memory_format=layout).zero_()
        images[0], images[-1] = pair
        return images

    whole = Operands(
        spread(operands.input), operands.weight.cuda(), None, spread(operands.grad_output)
    )
    assert whole.grad_output.numel() > 2**31
    for engine in engines:
        with ends.forced_where_possible(whole, engine.choice()) as plans:
            assert bool(plans) == KERNELS_OF_32_BITS.isdisjoint(
                {engine.algorithm, engine.variant}
            ), engine
            results = train(ends.ours, whole)
        for name in (OUTPUT, INPUT_GRADIENT):
            results[name] = results[name][:: batch - 1].clone()
        assert_accurate(ends, operands, results, references)


def assert_last_voxels_are_right():
    """One volume of zeros, but for its last corner."""
    side, corner = 1300, Trial((1, 1, 12, 12, 12), (1, 1, 7, 7, 7), padding=3, has_bias=False)
    operands, references = solved(corner, torch.bfloat16)
    last = (..., *[slice(-12, None)] * 3)

    def spread(voxels):
        volume = voxels.new_zeros(1, 1, side, side, side, device="cuda")
        volume[last] = voxels
        return volume

    whole = Operands(
        spread(operands.input), operands.weight.cuda(), None, spread(operands.grad_output)
    )
    assert whole.input.numel() > 2**31
    results = train(corner.ours, whole)
    for name in (OUTPUT, INPUT_GRADIENT):
        results[name] = results[name][last].clone()
    assert_accurate(corner, operands, results, references)


def assert_a_layer_in_parts_is_right(layout):
    """Each sample is too large for offsets of 32 bits. All but two slices are zeros."""
    corner = Trial.of_layer(2, 16, 16, (4, 256, 256), (3, 3, 3), padding=1, groups=16)
    operands = corner.draw(torch.bfloat16, device="cuda")
    for image in (operands.input, operands.grad_output):
        image[:, :, [0, 3]] = 0
    # They lie across the middle, where the volume is cut.
    depth, middle = 1040, (..., slice(518, 522), slice(None), slice(None))

    def spread(slices):
        volume = torch.empty(
            (2, 16, depth, 256, 256), dtype=slices.dtype, device="cuda", memory_format=layout
        ).zero_()
        volume[middle] = slices
        return volume

    whole = Operands(spread(operands.input), operands.weight, None, spread(operands.grad_output))
    results = train(corner.ours, whole)
    for name in (OUTPUT, INPUT_GRADIENT):
        results[name] = results[name][middle].clone()
    references = train(corner.pytorch, operands.map(torch.Tensor.double))
    assert_accurate(corner, operands, results, references)


# One test for all, so that parallel workers never hold these tensors at the same time.
@pytest.mark.gpu
def test_tensors_of_over_2_to_the_31_elements():
    depthwise = Trial((2, 4, 24, 24), (4, 1, 5, 5), padding=2, groups=4, has_bias=False)
    bank = Trial((2, 1, 24, 24), (4, 1, 5, 5), padding=2, has_bias=False)
    batch = 2**20
    interleaved = [engine for engine in GPU_ENGINES if engine.variant == "channels"]
    planar = [engine for engine in GPU_ENGINES if engine not in interleaved]
    assert_ends_are_right(depthwise, batch, planar)
    assert_ends_are_right(depthwise, batch, interleaved, torch.channels_last)
    with workspace_limit(8 * GIB):
        assert_ends_are_right(bank, batch, READY_ENGINES)
    assert_last_voxels_are_right()
    for layout in (torch.contiguous_format, torch.channels_last_3d):
        assert_a_layer_in_parts_is_right(layout)
    torch.cuda.empty_cache()


def test_a_thousand_image_sizes_leave_memory_as_it_was(device):
    image = torch.randn(1, 2, 80, 80, device=device)
    weight = torch.randn(2, 1, 9, 9, device=device)

    def convolve_all(heights):
        for height in heights:
            for width in range(40, 80):
                torch_convkit.fft_conv2d(image[..., :height, :width], weight, groups=2)

    # Both rounds span the same sizes, so that the first loads the kernels for the second.
    convolve_all(range(30, 80, 2))
    host_before = resident_bytes()
    gpu_before = torch.cuda.memory_allocated() if device.type == "cuda" else 0
    convolve_all(range(31, 80, 2))
    assert resident_bytes() - host_before < 8 * MIB
    assert (torch.cuda.memory_allocated() if device.type == "cuda" else 0) <= gpu_before
