"""The transforms behind Filter, complex convolutions and richardson_lucy."""

import functools
import gc
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from signal_oracle import (
    assert_is_convolution,
    assert_within_bound,
    direct_sum,
    each_boundary,
    each_mode,
    noise,
)
from support import each_dtype, same_bits, workspace_limit

from torch_convkit import _C, Filter, convolve, correlate, richardson_lucy
from torch_convkit._plans import choice, forced

pytestmark = pytest.mark.usefixtures("no_layers")

SIZES = {
    "real": ((3, 37, 70), (8, 11), torch.float32),
    "complex": ((2, 32, 48), (9, 6), torch.complex64),
    "volume": ((2, 16, 13, 21), (4, 5, 3), torch.float32),
}
CPU_SIZES = {
    "line": ((2, 700), (45,), torch.float32),
    "complex line": ((2, 512), (30,), torch.complex128),
    "float64": ((2, 19, 33), (6, 7), torch.float64),
    "float64 volume": ((2, 5, 9, 20), (4, 5, 3), torch.float64),
}
each_size = pytest.mark.parametrize(
    ("shape", "taps", "dtype", "device"),
    [
        *(pytest.param(*size, "cpu", id=name) for name, size in (SIZES | CPU_SIZES).items()),
        *(
            pytest.param(*size, "cuda", id=f"{name}-cuda", marks=pytest.mark.gpu)
            for name, size in SIZES.items()
        ),
    ],
)


@pytest.fixture
def no_layers():
    """No layer's algorithm has this name, so a call that takes a layer fails."""
    with forced(choice("kept_spectra")):
        yield


def operands(device, shape, taps, dtype=torch.float32):
    return (noise(*each, dtype=dtype, device=device) for each in (shape, taps))


@each_size
@each_mode
@each_boundary
def test_a_filter_and_its_adjoint(shape, taps, dtype, mode, boundary, device):
    image, kernel = operands(device, shape, taps, dtype)
    blur = Filter(kernel, shape, mode, boundary=boundary)
    result = blur(image)
    assert_is_convolution(result, image, kernel, mode, boundary)
    twin = torch.zeros_like(image, device="cpu").to(torch.promote_types(dtype, torch.double))
    sums = direct_sum(twin.requires_grad_(), kernel, mode, boundary)
    (expected,) = torch.autograd.grad(sums, twin, result.cpu().to(sums))
    assert_within_bound(blur.adjoint(result), expected, result, kernel, kernel.numel())
    assert same_bits(blur(image), result)


@each_boundary
def test_complex_operands_need_no_filter(boundary, device):
    image, kernel = operands(device, *SIZES["complex"])
    result = convolve(image.conj(), kernel, boundary=boundary)
    assert_is_convolution(result, image.conj().resolve_conj(), kernel, "full", boundary)
    result = correlate(image, kernel, "same", boundary=boundary)
    assert_is_convolution(result, image, kernel.flip(0, 1).conj().resolve_conj(), "same", boundary)


@each_size
@each_boundary
def test_nans_stay_local_and_silence_silent(shape, taps, dtype, boundary, device):
    image, kernel = operands(device, shape, taps, dtype)
    image[0].view(-1)[1] = math.nan
    image[1, ..., shape[-1] // 3 :] = 0
    result = Filter(kernel, shape, boundary=boundary)(image).cpu()
    expected = direct_sum(image, kernel, "same", boundary)
    assert torch.equal(result.isfinite(), expected.isfinite())
    assert (expected == 0).any() and not result[expected == 0].any()
    is_lost = ~expected.isfinite()
    rest = (each.masked_fill(is_lost, 0) for each in (result, expected))
    assert_within_bound(*rest, image.nan_to_num(), kernel, kernel.numel())


@pytest.mark.parametrize(
    ("taps", "zeros"),
    [
        ((3, 1), (slice(9, 12), 20)),
        ((1, 2), (9, slice(20, 22))),
        ((5, 5), (0, 0)),
        ((5, 5), (-1, -1)),
    ],
)
def test_the_least_silence_stays_silent(taps, zeros, device):
    image, kernel = operands(device, (40, 50), taps)
    image[zeros] = 0
    result = Filter(kernel, image.shape, "full")(image).cpu()
    assert torch.equal(result == 0, direct_sum(image, kernel, "full", "zeros") == 0)
    assert (result == 0).any()


@pytest.mark.parametrize("boundary", ["circular", "reflect", "replicate"])
@pytest.mark.parametrize(
    ("shape", "taps"), [((32, 64), (4, 3)), ((32, 64), (2, 7)), ((9, 64), (3, 31)), ((512,), (31,))]
)
@each_dtype([torch.float32, torch.complex64])
def test_one_window_of_zeros_is_found_wherever_it_lies(shape, taps, boundary, dtype):
    image, kernel = operands("cpu", shape, taps, dtype)
    image[tuple(map(slice, taps))] = 0
    dims = list(range(len(shape)))
    images = torch.stack([image.roll([shift] * len(dims), dims) for shift in range(-33, 33)])
    result = Filter(kernel, images.shape, boundary=boundary)(images)
    assert torch.equal(result == 0, direct_sum(images, kernel, "same", boundary) == 0)


@pytest.mark.parametrize(
    ("shape", "taps", "boundary"),
    [((64, 1, 1), (21, 1, 1), "circular"), ((64, 16, 16), (21, 31, 31), "zeros")],
)
def test_silence_along_the_depth_under_windows_of_whole_slices(shape, taps, boundary, device):
    image, kernel = operands(device, shape, taps)
    image[16:48] = 0
    blur = Filter(kernel, shape, boundary=boundary)
    with pytest.raises(RuntimeError, match="cannot run"):
        blur(image)
    with forced(choice(), ()):
        assert not blur(image)[26:38].any()


@each_size
@pytest.mark.parametrize(("image_scale", "kernel_scale"), [(1e-30, 1), (1e30, 1e-35), (1e20, 1e16)])
def test_any_scale(shape, taps, dtype, device, image_scale, kernel_scale):
    image, kernel = operands(device, shape, taps, dtype)
    image, kernel = image * image_scale, kernel * kernel_scale
    result = Filter(kernel, shape, boundary="symmetric")(image)
    assert_is_convolution(result, image, kernel, "same", "symmetric")


@each_size
@pytest.mark.parametrize("value", [0, math.inf, 1e30])
def test_one_image_changes_no_bit_of_another(shape, taps, dtype, device, value):
    image, kernel = operands(device, shape, taps, dtype)
    blur = Filter(kernel, shape, boundary="reflect")
    before = blur(image)
    image[0, ..., 3:] = value
    assert same_bits(blur(image)[1:], before[1:])


def test_a_no_data_value_leaves_the_rest_right(device):
    image, kernel = operands(device, (40, 50), (9, 9))
    image[0, 3] = -3.4e38
    result = Filter(kernel / 8, image.shape, boundary="reflect")(image).cpu().double()
    expected = direct_sum(image, kernel / 8, "same", "reflect")
    torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5)


@each_dtype([torch.float32, torch.complex64])
def test_the_spectrum_follows_its_kernel_however_that_changes(dtype, device):
    image, kernel = operands(device, (40, 50), (9, 9), dtype)
    blur = Filter(kernel, image.shape)
    blur(image)
    blur.kernel.data[3, 4] += 5
    assert_is_convolution(blur(image), image, blur.kernel, "same")


@pytest.mark.gpu
@each_dtype([torch.float32, torch.complex64])
def test_the_spectrum_follows_its_kernel_under_a_replayed_graph(dtype):
    image, kernel = operands("cuda", (40, 50), (9, 9), dtype)
    blur = Filter(kernel, image.shape)
    blur(image)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = blur(image)
    blur.kernel.mul_(-2)
    graph.replay()
    assert_is_convolution(result, image, blur.kernel, "same")


@pytest.mark.gpu
def test_a_spectrum_is_kept_until_its_filter_has_gone():
    image, kernel = operands("cuda", (400, 500), (9, 9))
    small = Filter(kernel, (9, 9))
    small(kernel)
    before = torch.cuda.memory_allocated()
    blur = Filter(kernel, image.shape)
    blur(image)
    kept = torch.cuda.memory_allocated()
    assert kept - before > image.nbytes
    blur.adjoint(blur(image))
    assert torch.cuda.memory_allocated() == kept
    del blur
    small(kernel)
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.gpu
def test_the_kernels_of_one_tensor_keep_few_spectra():
    image, bank = operands("cuda", (400, 500), (12, 9, 9))
    blur = Filter(bank[0], image.shape)
    held = []
    gc.collect()  # or the garbage of earlier tests could go in between
    for kernel in bank:
        blur.kernel = kernel
        blur(image)
        held.append(torch.cuda.memory_allocated())
    assert held[-1] == held[5]
    assert_is_convolution(blur(image), image, bank[-1], "same")


@pytest.mark.gpu
def test_a_filter_in_a_compiler_s_graphs():
    image, kernel = operands("cuda", (40, 50), (9, 9))
    blur = torch.compile(Filter(kernel, image.shape), mode="reduce-overhead")
    with forced(choice(), ()):
        for _ in ("warming up", "recording", "replaying"):
            assert_is_convolution(blur(image).clone(), image, kernel, "same")


@pytest.mark.gpu
def test_images_go_in_chunks_under_a_tight_limit():
    image, kernel = operands("cuda", (7, 60, 60), (9, 9))
    blur = Filter(kernel, image.shape, boundary="circular")
    with workspace_limit(2**16):
        in_chunks = blur(image)
    assert same_bits(in_chunks, blur(image))


@each_boundary
@pytest.mark.parametrize(("shape", "taps"), [((3,), (40,)), ((1, 4), (6, 21))])
def test_on_a_cpu_margins_may_be_wider_than_the_image(shape, taps, boundary):
    image, kernel = operands("cpu", shape, taps)
    result = Filter(kernel, shape, "full", boundary=boundary)(image)
    assert_is_convolution(result, image, kernel, "full", boundary)


def allocations(call):
    """The bytes that a call takes from a CPU's allocator; negative where it gives them back."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as run:
        call()
    return [event.nbytes() for event in run.profiler.kineto_results.events() if event.nbytes()]


@each_dtype([torch.float32, torch.complex64])
def test_a_cpu_transforms_the_kernel_once_and_copies_no_image(dtype):
    image, kernel = operands("cpu", (64, 100, 120), (19, 19), dtype)
    blur = Filter(kernel, image.shape, boundary="circular")
    scratch = image.nbytes // 2
    _C.drop_orphaned_spectra()
    with workspace_limit(scratch):
        for apply in (blur, blur.adjoint):
            assert sum(allocations(functools.partial(apply, image))) > kernel.nbytes
            again = allocations(functools.partial(apply, image))
            assert sum(again) == 0
            assert sum(size for size in again if size > 0) <= image.nbytes + scratch


def test_a_solver_leaves_no_spectrum_on_a_cpu():
    image, psf = (each.abs() for each in operands("cpu", (100, 120), (19, 19)))
    richardson_lucy(image, psf, 1)
    assert sum(allocations(lambda: richardson_lucy(image, psf, 2))) == 0


def test_threads_may_share_a_new_filter():
    image, kernel = operands("cpu", (200, 300), (31, 31))
    expected = Filter(kernel, image.shape)(image)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            results = pool.map(Filter(kernel, image.shape), [image] * 8)
            for result in results:
                torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)


def assert_solves_as_in_float64(image, psf, **options):
    result = richardson_lucy(image, psf, 23, **options)
    with forced(choice(), ()):
        expected = richardson_lucy(image.cpu().double(), psf.cpu().double(), 23, **options)
    assert result.is_contiguous()
    assert (result.cpu() - expected).norm() <= 5e-5 * expected.norm()


@pytest.mark.parametrize("name", ["real", "volume"])
@pytest.mark.parametrize("is_masked", [False, True])
@each_boundary
def test_the_solver(name, is_masked, boundary, device):
    image, psf = (each.abs() for each in operands(device, *SIZES[name]))
    options = {}
    if is_masked:
        image[0, ..., :15] = math.nan
        image, options = image - 0.1, {"background": 0.2, "start": 1.0}
    assert_solves_as_in_float64(image, psf, boundary=boundary, **options)


@pytest.mark.gpu
def test_the_solver_along_other_dimensions_and_step_by_step():
    image, psf = (each.abs() for each in operands("cuda", (30, 41, 3), (7, 4)))
    seen = []
    watched = richardson_lucy(
        image, psf, 3, dim=(0, 1), callback=lambda _, estimate: seen.append(estimate)
    )
    assert same_bits(watched, richardson_lucy(image, psf, 3, dim=(0, 1)))
    assert same_bits(seen[0], richardson_lucy(image, psf, 1, dim=(0, 1)))
    assert_solves_as_in_float64(image, psf, dim=(1, 0))


def test_a_black_frame_changes_no_other(device):
    image, psf = (each.abs() for each in operands(device, *SIZES["real"]))
    before = richardson_lucy(image, psf, 3)
    image[0] = 0
    after = richardson_lucy(image, psf, 3)
    assert not after[0].any() and same_bits(after[1:], before[1:])


@pytest.mark.parametrize(
    ("shape", "taps", "dark", "far"),
    [((96, 48, 48), (11, 11, 11), 16, slice(48, 64)), ((512, 512), (31, 31), 48, slice(400, 500))],
)
def test_a_dark_start_spoils_nothing_far_from_it_on_a_cpu(shape, taps, dark, far):
    image, psf = (each.abs() + 1 for each in operands("cpu", shape, taps))
    start = torch.ones(shape)
    with forced(choice(), ()):
        expected = richardson_lucy(image, psf, 2, start=start)
        start[:dark] = 0
        torch.testing.assert_close(richardson_lucy(image, psf, 2, start=start)[far], expected[far])


def test_a_start_that_is_zero_outside_a_support_spoils_nothing_far_inside_it(device):
    image, psf = (each.abs() + 1 for each in operands(device, (1024, 1024), (9, 9)))
    start = torch.nn.functional.pad(torch.ones(896, 896, device=device), [64] * 4)
    with forced(choice(), ()):
        result, expected = (
            richardson_lucy(image.to(dtype), psf, 2, boundary="circular", start=start)
            for dtype in (torch.float32, torch.float64)
        )
    middle = (slice(384, 640),) * 2
    torch.testing.assert_close(result[middle], expected[middle].float())
