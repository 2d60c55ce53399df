"""Threads, streams and captured graphs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    ALL_ENGINES,
    DENSE,
    DEPTHWISE,
    FEW_TARGETS,
    FILTER_BANK,
    TRANSPOSED_DENSE,
    assert_same_bits,
    each_engine,
    same_bits,
    workspace_limit,
)

import torch_convkit
from torch_convkit._trial import channels_last, train

GPU_ENGINES = [engine for engine in ALL_ENGINES if engine.device == "cuda"]
TRIALS = {
    "depthwise": DEPTHWISE,
    "filter_bank": FILTER_BANK,
    "transposed_dense": TRANSPOSED_DENSE,
    "few_targets": FEW_TARGETS["uneven_groups"],
}
DTYPES = (torch.bfloat16, torch.float32)
# Some 10 ms: work queued on any other stream starts long before this ends.
DELAY_CYCLES = 20_000_000


def tensors_of(operands):
    return (*operands.arguments, operands.grad_output)


def overwrite(operands, fresh):
    for target, source in zip(tensors_of(operands), tensors_of(fresh), strict=True):
        target.copy_(source)


def moves(riri):
    first, second = torch_convkit.half_complex_unpack(torch_convkit.half_complex_repack(riri))
    return torch_convkit.half_complex_pack(second, first)


@contextlib.contextmanager
def on_a_new_stream():
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


@each_engine(TRIALS, DTYPES)
def test_several_threads_get_what_one_does(engine, trial, dtype):
    threads, calls = 4, 3
    jobs = [trial.draw(dtype, seed=seed).to(engine.device) for seed in range(threads)]

    def work(operands):
        with on_a_new_stream() if engine.device == "cuda" else contextlib.nullcontext():
            return [train(trial.ours, operands) for _ in range(calls)]

    with engine.running(trial, jobs[0]), ThreadPoolExecutor(threads) as pool:
        expected = [train(trial.ours, operands) for operands in jobs]
        for repeats, alone in zip(list(pool.map(work, jobs)), expected, strict=True):
            for results in repeats:
                assert_same_bits(results, alone)


def test_the_workspace_limit_holds_in_every_thread():
    with workspace_limit(4096), ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch_convkit.get_workspace_limit).result() == 4096


def test_explain_in_one_thread_leaves_the_others_running():
    arguments = DENSE.draw(torch.float32).arguments
    outputs = []

    def with_a_neighbour():
        with ThreadPoolExecutor(1) as pool:
            outputs.append(pool.submit(DENSE.ours, *arguments).result())
        return DENSE.ours(*arguments)

    torch_convkit.explain(with_a_neighbour)
    assert same_bits(outputs[0], DENSE.ours(*arguments))


@each_engine(TRIALS, DTYPES, GPU_ENGINES)
def test_work_goes_to_the_current_stream(engine, trial, dtype):
    fresh = trial.draw(dtype).to("cuda")
    late = fresh.map(torch.zeros_like)
    with engine.running(trial, fresh):
        expected = train(trial.ours, fresh)
        with on_a_new_stream():
            torch.cuda._sleep(DELAY_CYCLES)
            overwrite(late, fresh)
            results = train(trial.ours, late)
    assert_same_bits(results, expected)


# A capture fails if anything in it waits for the device or allocates behind PyTorch's back.
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels_last"])
@each_engine(TRIALS, DTYPES, GPU_ENGINES)
def test_a_captured_graph_follows_new_values(engine, trial, dtype, layout):
    static, poisoned, clean = (
        trial.draw(dtype, seed=seed).map(layout).to("cuda") for seed in range(3)
    )
    poisoned.input[1, 1, 4, 4] = float("nan")
    graph = torch.cuda.CUDAGraph()
    with engine.running(trial, static):
        expected = [train(trial.ours, fresh) for fresh in (poisoned, clean)]
        with torch.cuda.graph(graph):
            results = train(trial.ours, static)
    for fresh, eager in zip((poisoned, clean), expected, strict=True):
        overwrite(static, fresh)
        graph.replay()
        assert_same_bits(results, eager)


@pytest.mark.gpu
def test_half_complex_operators_can_be_captured():
    static, fresh = torch.randn(2, 33, 12, device="cuda").half()
    expected = moves(fresh)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = moves(static)
    static.copy_(fresh)
    graph.replay()
    assert same_bits(result, expected)
