"""The benchmark's own logic, on the CPU at tiny sizes."""

from dataclasses import replace

import pytest
import skimage.io
import torch
import torch.nn.functional as F

import torch_convkit
from benchmarks import floor, non_finite, plot, repack, sweep, trial
from benchmarks.__main__ import main
from benchmarks.accuracy import WrongResultError, check
from benchmarks.csv_files import read_rows
from benchmarks.kernel_times import short_name
from benchmarks.operands import draw_operands
from benchmarks.peers import peers_for, pytorch_convolution
from benchmarks.results import Result
from benchmarks.summary import summary_lines
from benchmarks.torch_fft import next_power_of_two, next_smooth, transform_size
from benchmarks.workloads import Workload, read_workloads
from torch_convkit import _timing
from torch_convkit._timing import Timing

CPU = torch.device("cpu")
TABLE = """\
name,family,op,n,c_in,c_out,groups,h,w,kh,kw,stride,pad_h,pad_w,output_padding,dtypes
layer,depthwise,conv,32,2,2,2,9,8,5,5,1,2,2,0,float32 bfloat16
photo,image,conv,1,1,2,1,12,11,7,7,1,3,3,0,float32
up,wide,transpose,1,4,2,1,5,5,3,3,2,1,1,1,float32
"""
LAYER = Workload("layer", "depthwise", 2, 3, 3, 3, (9, 8), (5, 5), (2, 2))


@pytest.fixture(autouse=True)
def tiny_sizes(monkeypatch):
    monkeypatch.setattr(floor, "COPY_BYTES", 4096)
    monkeypatch.setattr(floor, "MATRIX_SIDES", {"cpu": 8})
    monkeypatch.setattr(repack, "TOTAL_BYTES", 4096)
    monkeypatch.setattr(_timing, "CPU_BUDGET", _timing.Budget(0, 1, 1))


@pytest.fixture
def run(tmp_path):
    """Runs the command on TABLE, and gives its exit status and the rows of its CSV."""
    table, output = tmp_path / "table.csv", tmp_path / "results.csv"
    table.write_text(TABLE)

    def run(*flags):
        status = main(["--device", "cpu", "--workloads", str(table), "--csv", str(output), *flags])
        return status, read_rows(output)

    return run


def test_table_shapes_match_pytorch():
    for workload in read_workloads():
        input = torch.empty(workload.input_shape, device="meta")
        weight = torch.empty(workload.weight_shape, device="meta")
        assert pytorch_convolution(workload)(input, weight).shape == workload.output_shape


@pytest.mark.parametrize(
    "workload",
    [
        LAYER,
        replace(LAYER, kernel=(25, 21), padding=(12, 10)),
        replace(LAYER, kernel=(4, 3), padding=(0, 2), stride=2),
        replace(LAYER, image=(1, 30), kernel=(1, 11), padding=(0, 5)),
        replace(LAYER, in_channels=4, out_channels=6, groups=2),
        replace(LAYER, family="image", out_channels=6),
    ],
    ids=["depthwise", "idle taps", "strided", "line", "grouped", "scipy"],
)
def test_peers_compute_conv2d(workload):
    operands = draw_operands(workload, "float64", CPU)
    expected = F.conv2d(operands.input, operands.weight, **workload.arguments)
    for peer in peers_for(workload, CPU):
        for convolve in peer.variants:
            torch.testing.assert_close(convolve(operands.input, operands.weight), expected)


def test_transform_size_uses_wrap_around():
    workload = replace(LAYER, image=(56, 7), kernel=(31, 127), padding=(15, 63))
    assert transform_size(workload, next_smooth) == (72, 14)
    assert transform_size(workload, next_power_of_two) == (128, 16)


def with_wrong_gradient(tensor):
    return tensor + 1e-3 * (tensor - tensor.detach())


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda right, x, w: right(x, w) * 1.001, "output"),
        (lambda right, x, w: right(x, w) + torch.nan, "output nan"),
        (lambda right, x, w: right(x, w).double(), "float64"),
        (lambda right, x, w: right(with_wrong_gradient(x), w), ": input gradient"),
        (lambda right, x, w: right(x, with_wrong_gradient(w)), ": weight gradient"),
    ],
)
def test_check_names_the_wrong_result(wrong, message):
    right = pytorch_convolution(LAYER)
    with pytest.raises(WrongResultError, match=message):
        check(lambda x, w: wrong(right, x, w), LAYER, draw_operands(LAYER, "float32", CPU))


def test_every_family_runs_and_is_charted(run, tmp_path):
    status, rows = run()
    assert status == 0
    assert [row["name"] for row in rows] == ["layer", "photo", "up", "up", *repack.ROWS]
    assert all(float(row["speedup"]) > 0 for row in rows)
    assert rows[1]["oaconvolve_us"]
    assert [row["train_best_peer"] for row in rows[2:4]] == ["nchw", "channels_last"]

    plot.main(["chart", str(tmp_path / "results.csv"), str(tmp_path / "chart.png")])
    assert skimage.io.imread(tmp_path / "chart.png").std() > 0


def test_recorded_peer_times_replace_a_run(run, tmp_path):
    recorded = tmp_path / "peers.csv"
    recorded.write_text("name,dtype,nchw_us,fft_us,nchw_train_us\nlayer,float32,700,500,900\n")
    _, (row,) = run("--rows", "lay*", "--peer-times", str(recorded))
    assert (row["best_peer"], row["train_best_peer"]) == ("fft", "nchw")
    assert float(row["speedup"]) == pytest.approx(500 / float(row["ours_us"]), rel=1e-4)


def test_a_failing_row_does_not_stop_the_others(run, monkeypatch, capsys):
    def broken(*arguments):
        raise RuntimeError("out of order")

    monkeypatch.setattr(torch_convkit, "half_complex_pack", broken)
    status, rows = run("--families", "repack")
    assert status == 1
    assert [row["failure"] for row in rows] == ["", "RuntimeError: out of order", ""]
    assert "1 of 3 rows FAILED" in capsys.readouterr().out


@pytest.mark.parametrize("flag", ["--rows", "--families"])
def test_unknown_names_are_refused(run, capsys, flag):
    with pytest.raises(SystemExit):
        run(flag, "typo")
    assert "'typo'" in capsys.readouterr().err


def test_a_quick_peer_survives_its_trial(monkeypatch):
    monkeypatch.setattr(trial, "ALWAYS_QUICK_PRODUCTS", 0)
    assert not trial.is_too_slow(peers_for(LAYER, CPU)[0], LAYER, "float32", "train")


def timed_result(name, ours_us, **fields):
    timings = {"ours": {"forward": Timing(ours_us)}, "peers": {("fft", "forward"): Timing(8.0)}}
    return Result(name, "dense", "float32", **timings, **fields)


def test_summary_splits_dense_rows_and_leaves_out_failures():
    large, small = summary_lines(
        [
            timed_result("quick", 1.0, kernel=(9, 9)),
            timed_result("slow", 4.0, kernel=(31, 31)),
            timed_result("wrong", 0.1, kernel=(31, 31), failure="wrong"),
            timed_result("small", 8.0, kernel=(5, 5)),
        ]
    )
    assert " ".join(large.split()) == "dense 9+ forward 2/3 2.0 us 4.00x worst 2.00x slow float32"
    assert small.startswith("dense 5x5 float32")


def test_sweep_notices_steep_growth():
    results = [
        timed_result("small", 1.0, image=(10, 10)),
        timed_result("cliff", 13.0, image=(10, 100)),
        timed_result("large", 110.0, image=(100, 100)),
    ]
    (line,) = sweep.steep_growth(results, "forward")
    assert "small to cliff" in line


def test_sweep_is_drawn_as_a_map(monkeypatch, tmp_path):
    panel = sweep.Panel(1, 2, 2, images=((7, 7), (9, 13)), kernels=(5, 16))
    monkeypatch.setattr(sweep, "PANELS", {"tiny": panel})
    points = tmp_path / "sweep.csv"
    assert sweep.main(["--device", "cpu", "--csv", str(points)]) == 0
    assert [row["image"] for row in read_rows(points)] == ["7x7", "7x7", "9x13", "9x13"]

    plot.main(["map", str(points), str(tmp_path / "map.png")])
    assert skimage.io.imread(tmp_path / "map.png").std() > 0


def test_kernel_names_keep_only_template_arguments():
    signature = "void a::(anonymous namespace)::rows<(int)72, a::Half>(a::Params<float>, int)"
    assert short_name(signature) == "rows<72, Half>"


def test_the_cost_of_zeros_and_nans_is_timed_on_each_kind_of_input(monkeypatch, capsys):
    def count_nans(call, device):
        return Timing(1.0 + call().isnan().sum().item())

    monkeypatch.setattr(non_finite, "read_workloads", lambda table: [LAYER])
    monkeypatch.setattr(non_finite, "time_call", count_nans)
    non_finite.main(["--device", "cpu"])
    footprint, outputs = 5 * 5, 3 * 9 * 8
    assert capsys.readouterr().out.split()[-6:] == [
        "1.0",
        *["1.00x"] * 3,
        f"{1 + footprint}.00x",
        f"{1 + outputs}.00x",
    ]
