"""richardson_lucy, against its formula with a dense matrix, and on hard pictures."""

import math

import pytest
import torch
from signal_oracle import direct_sum, each_boundary, noise
from support import HALF_DTYPES, each_dtype, same_bits

from torch_convkit import convolve, richardson_lucy


def light(*shape, **options):
    return noise(*shape, **options).abs()


def gaussian(side, sigma=1.5):
    profile = torch.exp(-0.5 * ((torch.arange(side) - side // 2) / sigma) ** 2)
    return torch.outer(profile, profile) / profile.sum() ** 2


def by_the_formula(image, psf, steps, boundary="symmetric", start=None, background=0):
    taps = psf.clamp_min(0) / psf.clamp_min(0).sum()
    points = torch.eye(image.numel()).view(-1, *image.shape)
    adjoint = direct_sum(points, taps, "same", boundary).flatten(1)
    known = image.isfinite().flatten()
    observed = image.flatten().where(known, 0).clamp_min(0)
    coverage, floor = adjoint @ known.double(), torch.finfo(image.dtype).eps * observed.max()
    estimate = (observed[known].mean() if start is None else start).expand(image.shape).flatten()
    for _ in range(steps):
        expected = ((estimate @ adjoint).view(image.shape) + background).flatten()
        gain = adjoint @ (observed / expected.clamp_min(floor)) / coverage
        estimate = estimate * gain.where(coverage >= 0.01, 1)
    return estimate.view(image.shape)


def assert_close(result, expected):
    torch.testing.assert_close(result.cpu(), expected.cpu(), rtol=1e-12, atol=1e-12)


@each_boundary
@pytest.mark.parametrize(
    ("shape", "taps"),
    [((12,), (4,)), ((6, 7), (3, 5)), ((6, 7), (4, 2)), ((4, 5), (9, 12)), ((3, 4, 5), (2, 3, 3))],
    ids=str,
)
def test_steps_with_negative_and_missing_values(shape, taps, boundary, device):
    image, psf = light(*shape) - 0.1, 7 * light(*taps)
    image.view(-1)[[1, 5, 8]] = torch.tensor([math.nan, math.inf, -math.inf], dtype=image.dtype)
    image.view(-1)[3], psf.view(-1)[0] = -2, -0.5
    result = richardson_lucy(image.to(device), psf.to(device), 3, boundary=boundary)
    assert_close(result, by_the_formula(image, psf, 3, boundary))


def test_the_defaults_are_50_steps_and_a_mirror(device):
    image, psf = light(6, 7), light(3, 3)
    assert_close(richardson_lucy(image.to(device), psf.to(device)), by_the_formula(image, psf, 50))


def test_start_and_background_broadcast_and_are_not_written(device):
    given = light(6, 7), light(3, 4), light(6, 7, seed=1), light(7) / 9
    image, psf, start, background = copies = [each.to(device, copy=True) for each in given]
    result = richardson_lucy(image, psf, 4, start=start, background=background)
    assert_close(result, by_the_formula(*given[:2], 4, start=given[2], background=given[3]))
    richardson_lucy(image, psf, 0, start=start).zero_()
    assert all(map(same_bits, copies, given))
    two = torch.tensor(2.0, dtype=torch.float64)
    result = richardson_lucy(image, psf, 4, start=2, background=0.25)
    assert_close(result, by_the_formula(*given[:2], 4, start=two, background=0.25))


def test_a_run_goes_on_from_its_result(device):
    image, psf = light(9, 10, device=device), light(3, 4, device=device)
    halfway = richardson_lucy(image, psf, 2)
    assert same_bits(richardson_lucy(image, psf, 3, start=halfway), richardson_lucy(image, psf, 5))


def test_it_starts_from_the_mean_of_each_images_finite_pixels(device):
    rows = torch.tensor([[1, math.nan, 5, math.inf], [8, 8, 0, 0]], device=device)
    assert richardson_lucy(rows, rows[1], 0).tolist() == [[3] * 4, [4] * 4]


def test_the_denominator_has_a_floor_for_each_image(device):
    images = torch.tensor([[4.0, 2], [64, 32]], device=device)
    start = torch.finfo(torch.float32).eps
    result = richardson_lucy(images, torch.ones(1, device=device), 1, start=start)
    assert result.tolist() == [[1, 0.5], [1, 0.5]]


@pytest.mark.parametrize("value", [0, -1, math.nan])
def test_an_image_without_light_gives_zeros(value, device):
    image = torch.full((20, 24), float(value), device=device)
    assert not richardson_lucy(image, gaussian(9).to(device), 3).any()


def test_the_callback_sees_each_step_and_may_stop_the_run(device):
    def stop_at_three(step, estimate):
        seen[step] = estimate
        return step == 3

    seen = {}
    image, psf = light(9, 10, device=device), light(3, 4, device=device)
    result = richardson_lucy(image, psf, 100, callback=stop_at_three)
    assert list(seen) == [1, 2, 3]
    assert same_bits(result, seen[3])
    assert all(same_bits(seen[step], richardson_lucy(image, psf, step)) for step in seen)


@pytest.mark.parametrize("psf_count", [1, 3])
def test_images_along_other_dimensions_are_apart(psf_count, device):
    scales = torch.tensor([1e20, 1, 1e-20], dtype=torch.float64)
    picture, psfs = light(6, 7, 3), light(3, 4, psf_count) * scales[:psf_count]
    given = (picture * scales).to(device), psfs.squeeze(-1).to(device)
    result = richardson_lucy(*given, 3, dim=(0, 1)).cpu() / scales
    for colour in range(3):
        expected = by_the_formula(picture[..., colour], psfs[..., colour % psf_count], 3)
        assert_close(result[..., colour], expected)


def test_one_image_under_several_psfs(device):
    image, psfs = light(6, 7), light(2, 3, 4)
    result = richardson_lucy(image.to(device), psfs.to(device), 3, dim=(0, 1))
    assert_close(result, torch.stack([by_the_formula(image, psf, 3) for psf in psfs]))


def test_around_a_masked_block_wider_than_the_psf_it_stays_bounded(device):
    image = 100 + noise(48, 50, dtype=torch.float32, device=device)
    image[10:36, 12:40] = math.nan
    result = richardson_lucy(image, gaussian(11).to(device), 100, start=90)
    assert result.min() > 50
    assert result.max() < 150
    assert (result[15:31, 17:35] == 90).all()


@pytest.mark.parametrize("place", [(0, 0), (0, 13), (19, 22)], ids=str)
@pytest.mark.parametrize("flux", [1e-25, 1e4, 1e35])
def test_a_star_on_the_edge_keeps_its_flux(place, flux, device):
    sky, psf = torch.zeros(20, 24, device=device), gaussian(9).to(device)
    sky[place] = flux
    image = convolve(sky, psf, "same", boundary="symmetric")
    result = richardson_lucy(image, psf, 40)
    assert result.sum().item() == pytest.approx(flux, rel=1e-5, abs=0)
    assert result.min() >= 0
    assert result.max() > 1.5 * image.max()


@each_dtype((*HALF_DTYPES, torch.float32, torch.float64))
def test_a_result_beyond_its_dtype_stays_finite(dtype, device):
    psf = gaussian(9).to(device, dtype)
    image = (psf / psf.max()).mul(torch.finfo(dtype).max)
    result = richardson_lucy(image, psf, 30)
    assert result.dtype == dtype
    assert result.isfinite().all()
    assert result.min() >= 0
    assert result[4, 4] == result.max() > image.max() / 2


@each_dtype((torch.uint16, *HALF_DTYPES))
def test_narrow_dtypes_are_iterated_in_float32(dtype, device):
    image, psf = light(9, 10).mul(50).to(device, dtype), gaussian(5).to(device)
    expected = richardson_lucy(image.float(), psf, 5)
    expected = expected.to(dtype) if dtype.is_floating_point else expected
    assert same_bits(richardson_lucy(image, psf, 5), expected)


def test_it_records_no_gradient(device):
    image, psf, start = (light(9, device=device).requires_grad_() for _ in range(3))
    assert not richardson_lucy(image, psf, 2, start=start, background=start).requires_grad


def test_a_psf_of_fewer_dimensions_lines_up_from_the_right(device):
    image, psf = light(20, 30, device=device), light(5, device=device)
    assert same_bits(*(richardson_lucy(image, psf, 2, dim=dim) for dim in [(0, 1), (1, 0)]))
