"""What the operators' tests share: the algorithms of each device, and checks of results."""

import functools
import os
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch
from known_devices import H100

import torch_convkit
from torch_convkit import _C, _hard_data
from torch_convkit._accuracy import tolerance
from torch_convkit._planning import device_limits
from torch_convkit._plans import best_plans, choice, recorded
from torch_convkit._trial import OUTPUT, Trial, train

HALF_DTYPES = (torch.float16, torch.bfloat16)
REAL_DTYPES = (*HALF_DTYPES, torch.float32, torch.float64)
COMPLEX_DTYPES = (torch.complex64, torch.complex128)
DTYPES = REAL_DTYPES + COMPLEX_DTYPES
DEVICE_TYPES = ("cpu", "cuda")
# Without a GPU all of its tests are listed, and skipped.
HAS_MATRIX_CORES = not torch.cuda.is_available() or (
    device_limits("cuda").matrix_cores_16bit and os.environ.get("CONVKIT_MATRIX_CORES") != "0"
)

# Small layers of each kind, with unequal sizes so that a swapped axis shows.
DEPTHWISE = Trial((3, 4, 29, 23), (4, 1, 7, 5), padding=(3, 2), groups=4)
DENSE = Trial((3, 6, 19, 22), (10, 3, 5, 4), padding=(2, 1), groups=2)
FILTER_BANK = Trial((3, 2, 21, 26), (6, 1, 5, 5), padding=(2, 3), groups=2)
TRANSPOSED_DEPTHWISE = Trial((3, 4, 11, 9), (4, 1, 4, 5), 2, (1, 2), groups=4, transposed=True)
TRANSPOSED_DENSE = Trial(
    (3, 6, 9, 10), (6, 5, 3, 4), (2, 3), 1, groups=2, transposed=True, output_padding=(1, 2)
)
FEW_TARGETS = {
    "rgb": Trial((2, 24, 19, 23), (24, 3, 4, 4), 2, 1, 1, 1, True),
    "uneven_groups": Trial((3, 10, 30, 9), (10, 1, 7, 5), (3, 2), (4, 0), 1, 2, True),
}
LAYERS = {
    "depthwise": DEPTHWISE,
    "strip": Trial((3, 4, 29, 23), (4, 1, 1, 11), padding=(0, 5), groups=4),
    "dense": DENSE,
    "filter_bank": FILTER_BANK,
    "transposed_depthwise": TRANSPOSED_DEPTHWISE,
    "upsampling": Trial((3, 4, 11, 9), (4, 1, 5, 4), 2, (2, 1), groups=4, transposed=True),
    "transposed_dense": TRANSPOSED_DENSE,
    "few_targets": FEW_TARGETS["uneven_groups"],
}
DENSE_LAYERS = {"dense": DENSE, "transposed_dense": TRANSPOSED_DENSE}
SPARSE_LAYERS = {
    "strided": Trial((2, 2, 30, 35), (2, 1, 3, 4), (4, 3), (2, 1), (2, 3), groups=2),
    "transposed_with_gaps": Trial((2, 8, 9, 10), (8, 8, 2, 3), (3, 2), 1, transposed=True),
    "many_groups": Trial((2, 37, 9, 11), (37, 1, 3, 4), padding=1, groups=37),
    "line": Trial((2, 2, 1, 700), (2, 1, 1, 33), padding=(0, 16), groups=2),
}
# Under WOUND_TILE.
WOUND_LAYERS = {
    "line": Trial((2, 2, 1, 2500), (2, 1, 1, 301), padding=(0, 150), groups=2),
    "wide": Trial((2, 2, 9, 300), (2, 1, 3, 71), padding=(1, 35), groups=2),
    "tall": Trial((2, 2, 300, 9), (2, 1, 71, 3), padding=(35, 1), groups=2),
}
WOUND_TILE = (32, 32)


@functools.lru_cache(maxsize=8)
def forward_call(trial, dtype, device="cpu"):
    shapes = (trial.input_shape, trial.weight_shape)
    return recorded(
        trial.ours, *(torch.empty(shape, dtype=dtype, device=device) for shape in shapes)
    )


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


def each_dtype(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=dtype_name)


def each_trial(trials):
    return pytest.mark.parametrize("trial", trials.values(), ids=trials)


@dataclass(frozen=True)
class Engine:
    """One variant of an algorithm on one kind of device."""

    device: str
    algorithm: str
    variant: str = "plain"

    def __str__(self):
        return f"{self.device}-{self.algorithm}-{self.variant}".removesuffix("-plain")

    def param(self, *values, id=None):
        marks = [pytest.mark.gpu] if self.device == "cuda" else []
        return pytest.param(self, *values, marks=marks, id=f"{self}-{id}" if id else str(self))

    def choice(self, **choices):
        return choice(self.algorithm, self.variant, **choices)

    def takes(self, trial, dtype, **choices):
        """By the planner. Without a GPU, the tests that an H100 would run are listed."""
        is_absent = self.device == "cuda" and not torch.cuda.is_available()
        limits = H100 if is_absent else device_limits(self.device)
        # Only a complex layer can be another problem on a GPU.
        differs = dtype.is_complex and not is_absent
        with torch.backends.cudnn.flags(allow_tf32=False):  # as in the tests
            call = forward_call(trial, dtype, self.device if differs else "cpu")
            return bool(best_plans(call, self.choice(**choices), limits=limits))

    def plans(self, trial, operands, **choices):
        """Of the primitives that can run so."""
        with trial.forced_where_possible(operands.to(self.device), self.choice(**choices)) as plans:
            return plans

    @contextmanager
    def running(self, trial, operands, **choices):
        """Forces the forward pass, and the gradients that can run so."""
        with trial.forced_where_possible(operands, self.choice(**choices)) as plans:
            assert OUTPUT in plans, f"{self} cannot run {trial} with {choices}"
            yield plans[OUTPUT]

    def train(self, trial, operands, **choices):
        operands = operands.to(self.device)
        with self.running(trial, operands, **choices):
            return train(trial.ours, operands)


TRAITS = {
    Engine(device, traits.algorithm, traits.variant): traits
    for device in DEVICE_TYPES
    for traits in _C.algorithms_of(device == "cuda")
}
# The registry does not say this: it is what the tests expect of the planner without such cores.
MATRIX_CORE_ONLY = {
    ("implicit_gemm", "cells"),
    ("implicit_gemm", "volume_cells"),
    ("implicit_gemm", "kept_weights"),
    ("implicit_gemm", "volume_kept_weights"),
    ("implicit_gemm", "toeplitz"),
    ("implicit_gemm", "volume_toeplitz"),
    ("implicit_gemm", "line_bands"),
    ("implicit_gemm", "pairs"),
    ("implicit_gemm", "volume_pairs"),
    ("matrix_lines", "plain"),
    ("matrix_tiles", "plain"),
    ("matrix_tiles", "wide"),
}
_USABLE = [
    engine
    for engine in TRAITS
    if HAS_MATRIX_CORES or (engine.algorithm, engine.variant) not in MATRIX_CORE_ONLY
]
VOLUME_ENGINES = [engine for engine in _USABLE if TRAITS[engine].takes_volumes]
# Those for images, which also get volumes whose depth is unfolded.
ALL_ENGINES = [engine for engine in _USABLE if engine not in VOLUME_ENGINES]
# Those that take any small image in float32.
ENGINES = [
    engine
    for engine in ALL_ENGINES
    if engine.variant == "plain" and engine.takes(DEPTHWISE, torch.float32)
]
SPECTRAL_ENGINES = [engine for engine in ENGINES if TRAITS[engine].is_spectral]
DIRECT_ALGORITHMS = {engine.algorithm for engine in ENGINES if engine not in SPECTRAL_ENGINES}
# A filter that is longer than a tile's side fits only a tile that is wound.
WINDING_ENGINES = [
    engine
    for engine in ALL_ENGINES
    if engine.takes(WOUND_LAYERS["wide"], torch.float32, tile=WOUND_TILE)
]


def each_engine(trials, dtypes=(torch.float32,), engines=ALL_ENGINES):
    """Parametrizes `engine`, `trial` and `dtype` with the combinations that can run."""
    return pytest.mark.parametrize(
        ("engine", "trial", "dtype"),
        [
            engine.param(trial, dtype, id=f"{name}-{dtype_name(dtype)}")
            for name, trial in trials.items()
            for dtype in dtypes
            for engine in engines
            if engine.takes(trial, dtype)
        ],
    )


@functools.lru_cache(maxsize=8)
def solved(trial, dtype, positive=False):
    """Operands on the CPU, which must not be changed, and their float64 results."""
    operands = trial.draw(dtype, positive)
    return operands, trial.references(operands)


def assert_accurate(trial, operands, results, references=None):
    errors = trial.errors(operands, results, references or trial.references(operands))
    for name, result in results.items():
        assert result.dtype == operands.input.dtype, name
        limit = tolerance(result.dtype, result.device, trial.mixes_channels)
        assert errors[name] <= limit, f"{name} of {trial}: {errors}"


def assert_promises_hold(trial, operands, results):
    """Accuracy, and that NaNs stay local and silence silent."""
    errors = _hard_data.errors(trial, operands, results, trial.references(operands))
    for name, result in results.items():
        limit = tolerance(result.dtype, result.device, trial.mixes_channels)
        assert errors[name] <= limit, f"{name} of {trial}: {errors}"


def assert_matches_pytorch(trial, device, dtype, positive=False):
    operands, references = solved(trial, dtype, positive)
    assert_accurate(trial, operands, train(trial.ours, operands.to(device)), references)


def assert_engine_matches_pytorch(engine, trial, dtype, positive=False, **choices):
    operands, references = solved(trial, dtype, positive)
    assert_accurate(trial, operands, engine.train(trial, operands, **choices), references)


def same_bits(first, second):
    def as_bytes(values):
        return values.detach().cpu().clone().flatten().contiguous().view(torch.uint8)

    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and (first.numel() == 0 or torch.equal(as_bytes(first), as_bytes(second)))


def assert_same_bits(results, expected):
    assert [name for name in expected if not same_bits(results[name], expected[name])] == []


def embedded(values, order=None, steps=None, offset=1):
    """The same values as a view into NaNs, which show if anything beside them is read.

    `order` lists the dimensions from the outermost in memory; `steps` spreads each one out.
    """
    order = order or range(values.dim())
    steps = steps or [1] * values.dim()
    strides, span = [0] * values.dim(), 1
    for dim in reversed(order):
        strides[dim] = span * steps[dim]
        span = strides[dim] * max(values.size(dim), 1)
    storage = values.new_full((span + 2 * offset,), float("nan"))
    return storage.as_strided(values.shape, strides, offset).copy_(values)


@contextmanager
def workspace_limit(nbytes):
    before = torch_convkit.get_workspace_limit()
    torch_convkit.set_workspace_limit(nbytes)
    try:
        yield
    finally:
        torch_convkit.set_workspace_limit(before)


@contextmanager
def cpu_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
