"""The benchmark's own logic, on the CPU at tiny sizes."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest
import skimage.io
import torch
from support import each_trial

import torch_convkit
from benchmarks import floor, non_finite, plot, repack, slow_peers, sweep
from benchmarks.__main__ import main
from benchmarks.accuracy import WrongResultError, check
from benchmarks.csv_files import read_rows
from benchmarks.kernel_times import short_name
from benchmarks.peers import peers_for
from benchmarks.results import Result
from benchmarks.summary import summary_lines
from benchmarks.torch_fft import next_power_of_two, next_smooth, transform_size
from benchmarks.workloads import Workload, read_workloads
from torch_convkit import _timing
from torch_convkit._timing import Timing
from torch_convkit._trial import Trial

CPU = torch.device("cpu")
HEADER = """\
name,family,op,n,c_in,c_out,groups,size,kernel,stride,padding,output_padding,dilation,boundary,\
layouts,dtypes
"""
TABLE = f"""{HEADER}\
layer,depthwise,conv,32,2,2,2,9x8,5x5,1,2x2,0,1,zeros,contiguous,float32 bfloat16
photo,image,conv,1,1,2,1,12x11,7x7,1,3x3,0,1,zeros,contiguous,float32
up,wide,transpose,1,4,2,1,5x5,3x3,2,1x1,1,1,zeros,contiguous channels_last,float32
line,sequence,conv,2,3,3,3,40,7,1,9,0,3,zeros,contiguous channels_last,bfloat16
line_up,audio,transpose,1,4,2,1,9,4,2,1,0,1,zeros,contiguous,float32
"""
# The first three rows in the form of 0.1.0, and the results that it wrote for one of them.
RELEASED_TABLE = """\
name,family,op,n,c_in,c_out,groups,h,w,kh,kw,stride,pad_h,pad_w,output_padding,dtypes
layer,depthwise,conv,32,2,2,2,9,8,5,5,1,2,2,0,float32 bfloat16
photo,image,conv,1,1,2,1,12,11,7,7,1,3,3,0,float32
up,wide,transpose,1,4,2,1,5,5,3,3,2,1,1,1,float32
"""
RELEASED_RESULTS = Path(__file__).with_name("results_of_0.1.0.csv")
LAYER = Workload("layer", "depthwise", Trial.of_layer(2, 3, 3, (9, 8), (5, 5), groups=3, padding=2))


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
        trial = workload.trial
        input = torch.empty(trial.input_shape, device="meta")
        weight = torch.empty(trial.weight_shape, device="meta")
        assert trial.pytorch(input, weight).shape == trial.output_shape


def test_a_row_is_cut_to_fit_a_cpu(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    layer, _, _, line, _ = (row.sized_for(CPU) for row in read_workloads(tmp_path / "table.csv"))
    assert (layer.trial.input_shape, layer.dtypes) == ((2, 2, 9, 8), ("float32",))
    assert (line.trial.input_shape, line.trial.weight_shape) == ((1, 3, 40), (3, 1, 7))


def test_a_table_for_the_first_release_means_the_same(tmp_path):
    (tmp_path / "old.csv").write_text(RELEASED_TABLE)
    (tmp_path / "new.csv").write_text(TABLE)
    assert read_workloads(tmp_path / "old.csv") == read_workloads(tmp_path / "new.csv")[:3]


def test_results_of_the_first_release_give_peer_times_and_a_chart(run, tmp_path):
    (recorded,) = read_rows(RELEASED_RESULTS)
    _, (row,) = run("--rows", "layer", "--peer-times", str(RELEASED_RESULTS))
    assert row.keys() == recorded.keys()
    for column in ("nchw_us", "channels_last_us", "fft_train_us"):
        assert row[column] == recorded[column] != ""

    plot.main(["chart", str(RELEASED_RESULTS), str(tmp_path / "chart.png")])
    assert skimage.io.imread(tmp_path / "chart.png").std() > 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"op": "wiener"}, "op must be conv or transpose or"),
        ({"op": "causal"}, "a causal row must be 1-D"),
        ({"op": "filter", "boundary": "open"}, "boundary must be zeros or circular"),
        ({"op": "richardson_lucy", "dtypes": "complex64"}, "dtypes must be"),
        ({"size": "8x8x8x8", "kernel": "3"}, "size 8x8x8x8 is 4-D"),
        ({"boundary": "reflect"}, "boundary must be zeros"),
        ({"size": "40"}, "kernel 5x5 does not fit the 1-D size 40"),
        ({"stride": "0"}, "stride needs whole numbers of at least 1"),
        ({"padding": "same"}, "padding needs whole numbers"),
        ({"groups": "3"}, "groups 3 must divide"),
        ({"layouts": "nhwc"}, "layouts must be contiguous or channels_last"),
        ({"dtypes": ""}, "dtypes must be"),
    ],
)
def test_a_bad_row_is_named_with_its_column(tmp_path, capsys, cells, message):
    row = next(csv.DictReader(TABLE.splitlines())) | cells
    (tmp_path / "bad.csv").write_text(HEADER + ",".join(row.values()))
    with pytest.raises(SystemExit):
        main(["--device", "cpu", "--workloads", str(tmp_path / "bad.csv")])
    assert f"row layer: {message}" in capsys.readouterr().err


def test_channels_last_operands_are_those_of_a_model():
    images = replace(LAYER, trial=Trial.of_layer(2, 3, 4, (9, 8), (5, 5)))
    operands = images.draw("float32", CPU, "channels_last")
    for values in (*operands.arguments, operands.grad_output):
        assert values.is_contiguous(memory_format=torch.channels_last)

    lines = replace(LAYER, trial=Trial.of_layer(2, 3, 4, (9,), (5,)))
    operands = lines.draw("float32", CPU, "channels_last")
    for values in (operands.input.mT, operands.weight, operands.grad_output.mT):
        assert values.is_contiguous()


@each_trial(
    {
        "depthwise": LAYER.trial,
        "idle taps": Trial.of_layer(2, 3, 3, (9, 8), (25, 21), groups=3, padding=(12, 10)),
        "strided": Trial.of_layer(2, 3, 3, (9, 8), (6, 3), groups=3, padding=(0, 2), stride=2),
        "dilated": Trial.of_layer(2, 3, 3, (9, 8), (3, 5), groups=3, padding=3, dilation=(3, 2)),
        "one row": Trial.of_layer(2, 3, 3, (1, 30), (1, 11), groups=3, padding=(0, 5)),
        "grouped": Trial.of_layer(2, 4, 6, (9, 8), (5, 5), groups=2, padding=2),
        "filter bank": Trial.of_layer(2, 3, 6, (9, 8), (5, 5), groups=3, padding=2),
        "1-D": Trial.of_layer(2, 3, 3, (30,), (7,), groups=3, padding=9, dilation=3),
        "1-D grouped": Trial.of_layer(2, 4, 6, (30,), (11,), groups=2, padding=5, stride=2),
    }
)
def test_peers_compute_the_convolution(trial):
    has_scipy_peers = trial.group_channels[0] == 1
    workload = Workload("layer", "image" if has_scipy_peers else "dense", trial)
    arguments = workload.draw("float64", CPU).arguments
    peers = peers_for(workload, CPU)
    assert "fft" in [peer.name for peer in peers]
    for peer in peers:
        for convolve in peer.variants:
            torch.testing.assert_close(convolve(*arguments), trial.pytorch(*arguments))


def test_a_stride_near_the_kernel_size_has_no_fft_peer():
    frames = replace(LAYER, trial=Trial.of_layer(1, 1, 4, (64,), (16,), stride=4))
    assert [peer.name for peer in peers_for(frames, CPU)] == ["nchw", "channels_last"]


def test_transform_size_uses_wrap_around():
    trial = Trial.of_layer(1, 1, 1, (56, 7), (31, 127), padding=(15, 63))
    assert transform_size(trial, next_smooth) == (72, 14)
    assert transform_size(trial, next_power_of_two) == (128, 16)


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
    right = LAYER.trial.pytorch
    with pytest.raises(WrongResultError, match=message):
        check(lambda x, w: wrong(right, x, w), LAYER.trial, LAYER.draw("float32", CPU))


def test_every_family_runs_and_is_charted(run, tmp_path):
    status, rows = run()
    assert status == 0
    names = ["layer", "photo", "up", "up", "line", "line", "line_up", *repack.ROWS]
    assert [row["name"] for row in rows] == names
    assert all(float(row["speedup"]) > 0 for row in rows)
    assert rows[1]["oaconvolve_us"]
    assert [row["category"] for row in rows[4:6]] == ["sequence", "sequence, channels_last"]

    plot.main(["chart", str(tmp_path / "results.csv"), str(tmp_path / "chart.png")])
    assert skimage.io.imread(tmp_path / "chart.png").std() > 0


SIGNAL_ROWS = [
    "causal,2,48,48,48,70,90,1,causal,0,1,zeros,contiguous,bfloat16",
    "filter,1,1,1,1,9x8,21x4,1,same,0,1,zeros,contiguous,complex64",
    "filter,1,1,1,1,9x8,21x4,1,same,0,1,circular,contiguous,float32",
    "richardson_lucy,1,2,2,2,12x11,5x4,1,same,0,1,reflect,contiguous,float32",
    "richardson_lucy,1,1,1,1,5x7x6,3,1,same,0,1,zeros,contiguous,float32",
]


@pytest.mark.parametrize("cells", SIGNAL_ROWS)
def test_a_signal_row_agrees_with_its_peer_and_is_timed(run, tmp_path, cells):
    (tmp_path / "table.csv").write_text(f"{HEADER}row,signals,{cells}\n")
    status, (row,) = run("--rows", "row")
    assert (status, row["failure"], row["best_peer"]) == (0, "", "fft")
    assert bool(row["train_speedup"]) == cells.startswith("causal")


def test_a_wrong_signal_function_fails_its_row(run, tmp_path, monkeypatch):
    (tmp_path / "table.csv").write_text(f"{HEADER}row,signals,{SIGNAL_ROWS[0]}\n")
    monkeypatch.setattr(torch_convkit, "convolve", torch_convkit.correlate)
    status, (row,) = run("--rows", "row")
    assert status == 1
    assert "error over" in row["failure"]


def test_recorded_peer_times_replace_a_run(run, tmp_path):
    recorded = tmp_path / "peers.csv"
    recorded.write_text("name,dtype,nchw_us,fft_us,nchw_train_us\nlayer,float32,700,500,900\n")
    _, (row,) = run("--rows", "lay*", "--peer-times", str(recorded))
    assert (row["best_peer"], row["train_best_peer"]) == ("fft", "nchw")
    assert float(row["speedup"]) == pytest.approx(500 / float(row["ours_us"]), rel=1e-4)


def test_each_layout_meets_the_best_peer_of_any_layout(run, tmp_path):
    recorded = tmp_path / "peers.csv"
    recorded.write_text(
        "name,dtype,floor_us,nchw_us,channels_last_us,fft_us,release_us,nchw_train_us,"
        "channels_last_train_us\nup,float32,1,700,500,,2,900,1100\n"
    )
    _, rows = run("--rows", "up", "--peer-times", str(recorded))
    assert [(row["memory_format"], row["best_peer"], row["train_best_peer"]) for row in rows] == [
        ("contiguous", "channels_last", "nchw"),
        ("channels_last", "channels_last", "nchw"),
    ]


@pytest.mark.parametrize(
    ("choice", "layouts"),
    [("channels_last", ["channels_last"]), ("both", ["contiguous", "channels_last"])],
)
def test_a_flag_overrides_the_layouts_of_a_row(run, choice, layouts):
    _, rows = run("--rows", "layer", "--no-peers", "--memory-format", choice)
    assert [row["memory_format"] for row in rows] == layouts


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
    monkeypatch.setattr(slow_peers, "ALWAYS_QUICK_PRODUCTS", 0)
    assert not slow_peers.is_too_slow(peers_for(LAYER, CPU)[0], LAYER, "float32", "train")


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
