"""Programs that were written against a release keep working: names, signatures, schemas, flags."""

import json
from pathlib import Path

import pytest
import torch
from known_devices import H100
from released.compatibility import command_is_kept, schema_is_kept, signature_is_kept
from released.interface import describe_interface

import torch_convkit
from torch_convkit.__main__ import _parser, _trial
from torch_convkit._plans import best_plans, choice, recorded

INTERFACES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/interface.json"))
}
IS_KEPT = {
    "signatures": signature_is_kept,
    "torch_bases": lambda released, current: set(released) <= set(current),
    "schemas": schema_is_kept,
    "commands": command_is_kept,
}
each_release = pytest.mark.parametrize("released", INTERFACES.values(), ids=INTERFACES)


@pytest.fixture(scope="module")
def current():
    return describe_interface()


@each_release
@pytest.mark.parametrize("part", IS_KEPT)
def test_what_was_released_is_kept(part, released, current):
    assert released[part].keys() - current[part].keys() == set()
    for name, promise in released[part].items():
        assert IS_KEPT[part](promise, current[part][name]), name


@each_release
def test_the_library_reads_the_released_environment_variables(released, current):
    library = Path(torch_convkit.library_path()).read_bytes()
    assert set(released["environment"]) <= set(current["environment"])
    assert [name for name in released["environment"] if f"{name}\0".encode() not in library] == []


def test_the_released_instruction_sets_cap_the_cpu(monkeypatch):
    ascending = ["portable", "avx2", "avx512"]
    for rank, cap in enumerate(ascending):
        monkeypatch.setenv("CONVKIT_CPU_ISA", cap)
        assert torch_convkit.device_info("cpu").name in ascending[: rank + 1]


@pytest.mark.parametrize("setting", [0, 1])
def test_the_released_switch_turns_matrix_cores_off(monkeypatch, setting):
    monkeypatch.setenv("CONVKIT_MATRIX_CORES", str(setting))
    values = torch.empty(8, 8, 3, 3, dtype=torch.float16)
    call = recorded(torch_convkit.fft_conv2d, values, values)
    (plan,) = best_plans(call, choice("implicit_gemm"), limits=H100)
    assert plan.choices["matrix_cores"] == setting


def test_the_released_forms_of_a_size_mean_the_same():
    flags = "bench --device cpu --image 12x10 --kernel 3 --padding same --dilation 1x2"
    trial = _trial(_parser().parse_args(flags.split()))
    assert (trial.input_shape, trial.weight_shape) == ((1, 1, 12, 10), (1, 1, 3, 3))
    assert (trial.padding, trial.dilation) == ("same", (1, 2))


@pytest.mark.parametrize(
    ("released", "current", "is_kept"),
    [
        ("(a, b=1, *, c=2)", "(a, b=1, d=3, *, e=4, c=2)", True),
        ("(a, *, b=1)", "(a=0, b=1)", True),
        ("(a, *args, **kwargs)", "(a, *values, b=1, **options)", True),
        ("(a, b=1)", "(a)", False),
        ("(a, b=1)", "(a, c=1)", False),
        ("(a=1, b=1)", "(b=1, a=1)", False),
        ("(a, b=1)", "(a, c=1, b=1)", False),
        ("(a, b=1)", "(a, b=2)", False),
        ("(a, b=None)", "(a, b)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a, b=1)", "(a, /, b=1)", False),
        ("(a)", "(a, b)", False),
        ("(a)", "(a, *, b)", False),
        ("(*, a=1)", "(*, b=1)", False),
        ("(a, *args)", "(a, b=1, *args)", False),
        ("(a, *args)", "(a)", False),
        ("(a, **kwargs)", "(a)", False),
    ],
)
def test_which_changes_of_a_signature_pass(released, current, is_kept):
    assert signature_is_kept(released, current) == is_kept


@pytest.mark.parametrize(
    ("name", "old", "new", "is_kept"),
    [
        ("fft_conv2d", " int[2]", " SymInt[2]", True),
        ("fft_conv2d.padding", " int[2]", " SymInt[2]", True),
        ("fft_conv2d", "groups=1", "groups=1, bool flip=False", True),
        ("_convolve", " int", " SymInt", True),
        ("_convolve", "int[2]", "SymInt[]", True),
        ("_convolve", "[2]", "[]", True),
        ("_convolve", "[2]", "[3]", False),
        ("_convolve", "int groups, bool channels_last", "bool channels_last, int groups", False),
        ("_convolve", "channels_last", "channels_last, int rank", False),
        ("_convolve", ", bool channels_last", "", False),
        ("_convolve", "SymInt[2] size", "int[2] size", False),
        ("fft_conv2d", "int[2] stride=1", "int[] stride=[1, 1]", False),
        ("fft_conv2d", "SymInt groups", "int groups", False),
        ("fft_conv2d", "SymInt groups", "*, SymInt groups", False),
        ("fft_conv2d", "padding=0", "padding=1", False),
        ("fft_conv2d", "weight", "kernel", False),
        ("fft_conv2d", "Tensor input", "Tensor(a!) input", False),
        ("fft_conv2d.padding", "valid", "same", False),
        ("half_complex_unpack", "(Tensor, Tensor)", "Tensor[]", False),
        ("half_complex_unpack", "(Tensor, Tensor)", "(Tensor, Tensor, Tensor)", False),
    ],
)
def test_which_changes_of_a_schema_pass(name, old, new, is_kept):
    released = INTERFACES["0.1.0"]["schemas"][f"convkit::{name}"]
    assert old in released
    assert schema_is_kept(released, released.replace(old, new)) == is_kept


@pytest.mark.parametrize(
    ("flag", "changes", "is_kept"),
    [
        ("--new", {}, True),
        ("--image", {"required": False, "default": 8}, True),
        ("--dtype", {"choices": None}, True),
        ("--new", {"required": True}, False),
        ("--batch", None, False),
        ("--batch", {"required": True}, False),
        ("--batch", {"default": 2}, False),
        ("--batch", {"choices": [1, 2]}, False),
        ("--dtype", {"choices": ["float32"]}, False),
        ("--transposed", {"takes_value": True}, False),
    ],
)
def test_which_changes_of_a_flag_pass(flag, changes, is_kept):
    released = INTERFACES["0.1.0"]["commands"]["bench"]
    current = {name: facts for name, facts in released.items() if name != flag}
    if changes is not None:
        current[flag] = released.get(flag, released["--batch"]) | changes
    assert command_is_kept(released, current) == is_kept
