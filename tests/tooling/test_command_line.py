"""python -m torch_convkit."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from known_devices import KNOWN_DEVICES
from support import HAS_MATRIX_CORES, MATRIX_CORE_ONLY

import torch_convkit
from torch_convkit import _C, _bench, _check, _info, _trial
from torch_convkit.__main__ import _main as main
from torch_convkit._plans import best_plans, choice
from torch_convkit._timing import Timing

ERROR = r"\d\.\de[-+]\d\d"
HALF_COMPLEX_OPERATORS = ("half_complex_repack", "half_complex_pack", "half_complex_unpack")


@pytest.fixture
def run(capsys):
    def run(command_line):
        try:
            status = main(command_line.split())
        except SystemExit as exit:
            status = exit.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture
def one_small_case(monkeypatch):
    case = _check._Case("direct", "plain", "depthwise", torch.float32)
    monkeypatch.setattr(_check, "_cases", lambda device: [case])
    monkeypatch.setattr(_check, "SIGNAL_CASES", {})
    monkeypatch.setattr(_check, "_bias_outcomes", lambda device: ())


def test_info_in_a_new_process():
    result = subprocess.run(
        [sys.executable, "-m", "torch_convkit", "info"],
        cwd=Path(torch_convkit.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"torch {torch.__version__}" in result.stdout
    assert torch_convkit.library_path() in result.stdout


def test_info_names_the_device_and_the_settings(device, run, monkeypatch):
    monkeypatch.setenv("CONVKIT_MATRIX_CORES", "0")
    status, output = run("info")
    assert status == 0
    assert torch_convkit.device_info(device).name in output
    assert re.search(r"CONVKIT_MATRIX_CORES +0\n", output)
    assert re.search(r"workspace limit +512 MiB\n", output)


def test_info_says_why_a_gpu_cannot_be_used(run, monkeypatch):
    def refuse(index):
        raise RuntimeError("built without GPU kernels")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")
    monkeypatch.setattr(_info, "device_limits", refuse)
    assert "Card: built without GPU kernels" in run("info")[1]


def registered(is_gpu, has_matrix_cores):
    variants = {(traits.algorithm, traits.variant) for traits in _C.algorithms_of(is_gpu)}
    return variants if has_matrix_cores else variants - MATRIX_CORE_ONLY


def test_check_passes_and_covers_every_algorithm_and_variant(device, run, monkeypatch):
    reached, run_case = set(), _check._run

    def run_and_note(case, device):
        outcome = run_case(case, device)
        if outcome.errors:
            reached.add((case.algorithm, case.variant))
        return outcome

    monkeypatch.setattr(_check, "_run", run_and_note)
    status, output = run(f"check --device {device}")
    assert status == 0, output
    assert reached == registered(device.type == "cuda", HAS_MATRIX_CORES)
    algorithms = {traits.algorithm for traits in _C.algorithms_of(device.type == "cuda")}
    dtypes = {"matrix_tiles": ["float16", "bfloat16"], "matrix_lines": ["bfloat16"]}
    for algorithm in algorithms - (set() if HAS_MATRIX_CORES else dtypes.keys()):
        is_without_weight_gradient = (device.type, algorithm) == ("cuda", "fused_tiles")
        roles = rf"{ERROR} +{ERROR} +{'-' if is_without_weight_gradient else ERROR}"
        for dtype in dtypes.get(algorithm, ["float16", "bfloat16", "float32"]):
            assert re.search(rf"^{algorithm} .* {dtype} +{roles} +{ERROR}  ok$", output, re.M)
        for data in ("tiny", "huge", "NaNs", "silence", "channels_last"):
            assert re.search(rf"^{algorithm} .*, {data} .* ok$", output, re.M)
    assert all(name in output for name in HALF_COMPLEX_OPERATORS)
    assert "kept_spectra" in output
    assert "bias gradient, channels_last" in output
    assert re.search(r"^(\d+) of \1 cases passed", output, re.M)


@pytest.mark.parametrize("limits", KNOWN_DEVICES.values(), ids=KNOWN_DEVICES)
def test_check_has_a_case_for_every_algorithm_and_variant_of_other_devices(limits):
    def has_plan(case):
        trial = _check._TRIALS[case.trial_name]
        operands = trial.draw(case.dtype)
        calls = trial.calls(
            operands.map(_trial.channels_last) if case.is_channels_last else operands
        )
        only = choice(case.algorithm, case.variant, case.tile)
        return any(best_plans(call, only, limits=limits) for call in calls.values())

    reached = set()
    for case in _check._cases(torch.device("cuda" if limits.is_gpu else "cpu")):
        variant = (case.algorithm, case.variant)
        if variant not in reached and case.data == _check._RANDOM and has_plan(case):
            reached.add(variant)
    assert reached == registered(limits.is_gpu, limits.matrix_cores_16bit)


@pytest.mark.usefixtures("one_small_case")
@pytest.mark.parametrize("factor", [1.0001, math.nan])
def test_check_fails_on_a_wrong_convolution(run, monkeypatch, factor):
    def spoiled(function, operands):
        results = _trial.train(function, operands)
        results[_trial.WEIGHT_GRADIENT] *= factor
        return results

    monkeypatch.setattr(_check, "train", spoiled)
    status, output = run("check --device cpu")
    assert status == 1
    assert re.search(r"^direct .* FAILED$", output, re.M)


@pytest.mark.parametrize(
    ("data", "spoil"),
    [
        ("NaNs", torch.nan_to_num),
        ("NaNs", lambda output: output + output.sum()),
        ("silence", lambda output: output.nextafter(output + 1)),
        ("huge", lambda output: output * 2**20 / 2**20),
    ],
    ids=["hidden_nan", "spread_nan", "noise", "overflow"],
)
def test_check_fails_on_a_broken_promise(run, monkeypatch, data, spoil):
    def spoiled(function, operands):
        results = _trial.train(function, operands)
        return results | {_trial.OUTPUT: spoil(results[_trial.OUTPUT])}

    case = _check._Case("direct", "plain", "depthwise", torch.float32, data=data)
    monkeypatch.setattr(_check, "_cases", lambda device: [case])
    assert run("check --device cpu")[0] == 0
    monkeypatch.setattr(_check, "train", spoiled)
    assert run("check --device cpu")[0] == 1


def test_check_and_bench_follow_the_precision_of_convolutions(device):
    program = f"""
import torch
from torch_convkit import _check
from torch_convkit.__main__ import _main
torch.backends.cudnn.conv.fp32_precision = "ieee"
_check._TRIALS = {{name: _check._TRIALS[name] for name in ("dense", "depthwise", "filter bank")}}
_check._DATA = {{"random": _check._DATA["random"]}}
assert _main("check --device {device}".split()) == 0
assert _main("bench --device {device} --channels 8 --image 8 --kernel 3".split()) == 0
assert torch.backends.cudnn.conv.fp32_precision == "ieee"
"""
    root = Path(torch_convkit.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert "cases passed" in output
    assert "TF32" not in output


@pytest.mark.usefixtures("one_small_case")
def test_check_fails_on_wrong_bits(run, monkeypatch):
    monkeypatch.setattr(_check, "half_complex_repack", torch.clone)
    status, output = run("check --device cpu")
    assert status == 1
    assert re.search(r"^half_complex_repack .* FAILED$", output, re.M)


@pytest.mark.usefixtures("one_small_case")
def test_check_goes_on_after_a_kernel_that_raises(run, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("no kernel image\nfor this device")

    monkeypatch.setattr(_check, "train", refuse)
    status, output = run("check --device cpu")
    assert status == 1
    assert "FAILED no kernel image\n" in output
    assert "6 of 7 cases passed" in output


@pytest.mark.parametrize(
    ("image", "flags", "shapes"),
    [
        ("12x10", "--groups 4 --padding same", "input (2, 4, 12, 10), weight (4, 1, 3, 3)"),
        (
            "12x10",
            "--out-channels 6 --transposed --stride 2 --output-padding 1x0 --channels-last",
            "input (2, 4, 12, 10), weight (4, 6, 3, 3)",
        ),
        ("5x7x6", "--groups 4 --padding same", "input (2, 4, 5, 7, 6), weight (4, 1, 3, 3, 3)"),
        (
            "5x7x6",
            "--out-channels 6 --transposed --stride 2 --output-padding 1x0x1 --channels-last",
            "input (2, 4, 5, 7, 6), weight (4, 6, 3, 3, 3)",
        ),
    ],
    ids=["depthwise", "transposed", "depthwise3d", "transposed3d"],
)
def test_bench_times_both_passes(device, run, image, flags, shapes, monkeypatch):
    monkeypatch.setattr(_bench, "_TURN_SECONDS", 1e-3)
    status, output = run(
        f"bench --device {device} --batch 2 --channels 4 --image {image} --kernel 3 {flags}"
    )
    assert status == 0, output
    assert shapes in output
    axes = len(image.split("x"))
    assert len(re.findall(rf"^forward.* ms .* ms .*x  \S+{axes}d$", output, re.M)) == 2


def test_bench_advises_ours_only_where_it_clearly_wins(run, monkeypatch):
    races = iter([[Timing(3000), Timing(1000)], [Timing(2050), Timing(2000)]])
    monkeypatch.setattr(_bench, "race", lambda *arguments, **options: next(races))
    forward, training = run("bench --device cpu --image 8 --kernel 3")[1].splitlines()[-2:]
    assert forward.endswith("3.00x  torch_convkit.fft_conv2d")
    assert training.endswith("  F.conv2d")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kernel 3y3", "--kernel.*'3y3'"),
        ("--kernel 9", "8 x 8.*9 x 9"),
        ("--stride 0", r"stride.*\[0, 0\]"),
        ("--batch 0", "--batch.*'0'"),
        ("--channels 4 --groups 3", "--groups 3"),
        ("--transposed --padding same", "--padding.*same"),
        ("--output-padding 1", "needs --transposed"),
        ("--device cuda:99", "cuda:99"),
    ],
)
def test_bench_names_a_bad_flag(run, flags, message):
    status, output = run(f"bench --image 8 --kernel 3 {flags}")
    assert status == 2
    assert re.search(message, output)
