"""Turning routing on and off, and how it decides. No test depends on who wins a close race."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import torch
import torch.nn.functional as F
from routed import (
    LARGE_KERNEL,
    ROLES,
    deterministic_algorithms,
    have_same_bits,
    images,
    plain_model,
    step,
    timed,
)
from support import assert_accurate, assert_same_bits, cpu_threads, same_bits, workspace_limit

from torch_convkit import _C, decisions, disable, enable, enabled
from torch_convkit._plans import best_plans, choice, current_plan, recorded
from torch_convkit._trial import Trial, train


@pytest.fixture
def operands(device):
    return LARGE_KERNEL.draw(torch.float32).to(device)


@pytest.mark.parametrize("choose", ["measure", "model", "always"])
def test_disable_restores_pytorchs_bits(choose, operands):
    with deterministic_algorithms():
        before = train(LARGE_KERNEL.pytorch, operands)
    enable(choose)
    train(LARGE_KERNEL.pytorch, operands)
    disable()
    made = decisions()
    with deterministic_algorithms():
        assert_same_bits(train(LARGE_KERNEL.pytorch, operands), before)
    assert [each.role for each in made] == ROLES
    assert decisions() == made


@pytest.mark.parametrize(("stride", "transposed"), [(1, False), (2, False), (2, True)])
def test_under_a_huge_kernel_pytorch_is_timed_on_a_part(stride, transposed, device):
    size, taps = ((4096, 4096), (129, 129)) if device.type == "cuda" else ((200_000,), (32_001,))
    size = tuple(side // stride for side in size) if transposed else size
    trial = Trial((2, 1, *size), (1, 1, *taps), stride, taps[0] // 2, transposed=transposed)
    operands = trial.draw(torch.float32).to(device)
    with cpu_threads(1):
        expected = train(trial.ours, operands)
        with enabled():
            results = train(trial.pytorch, operands)
    assert [each.role for each in timed() if "only a part" in each.reason] == ROLES
    for name, result in results.items():
        assert (result - expected[name]).norm() < 1e-5 * expected[name].norm()


def test_a_block_leaves_routing_as_it_was():
    with enabled("model"):
        with pytest.raises(KeyError), enabled("always"):
            assert _C.routing() == "always"
            raise KeyError
        assert _C.routing() == "model"
    assert _C.routing() == "off"


def test_a_bad_choice_is_named_and_changes_nothing():
    for choose in ("fastest", "off"):
        with pytest.raises(ValueError, match=f"choose must be one of .*'{choose}'"):
            enable(choose)
    with pytest.raises(TypeError, match="choose must be a string"):
        enable(True)
    with pytest.raises(ValueError, match=r"choose must be one of .*'fastest'"):
        torch.ops.convkit.set_routing("fastest")
    assert _C.routing() == "off"


def test_switching_while_other_threads_run(operands):
    def convolve():
        return LARGE_KERNEL.pytorch(*operands.arguments)

    threads, rounds = 2, 20
    plain, ours = convolve(), LARGE_KERNEL.ours(*operands.arguments)
    enable("always")  # The first one must not overlap a convolution.
    switched = threading.Barrier(threads + 1, timeout=60)

    def work():
        """Each pair has one result from a settled switch, and one from while it is thrown."""
        pairs = []
        for _ in range(rounds):
            switched.wait()
            settled = convolve()
            switched.wait()
            pairs.append((settled, convolve()))
        return pairs

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work) for _ in range(threads)]
        for round in range(rounds):
            enable("always") if round % 2 else disable()
            switched.wait()
            switched.wait()
    for future in futures:
        settled, overlapping = zip(*future.result(), strict=True)
        assert have_same_bits(settled, [plain, ours] * (rounds // 2))
        assert all(same_bits(each, plain) or same_bits(each, ours) for each in overlapping)


def test_threads_that_measure_at_once_share_one_decision(operands):
    enable()
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda _: LARGE_KERNEL.pytorch(*operands.arguments), range(6)))
    assert [each.count for each in decisions()] == [6]
    assert have_same_bits(outputs, outputs[:1] * 6)


def test_each_role_is_timed_once_and_then_counted(operands):
    enable()
    train(LARGE_KERNEL.pytorch, operands)
    first = decisions()
    train(LARGE_KERNEL.pytorch, operands)
    assert [(each.role, each.count) for each in first] == [(role, 1) for role in ROLES]
    assert decisions() == [dataclasses.replace(each, count=2) for each in first]
    for each in first:
        assert each.call.startswith("conv2d(input=[2, 4, 24, 20], weight=[4, 1, 13, 13]")
        assert each.reason.startswith("timed")
        assert min(each.our_seconds, each.torch_seconds) > 0
        assert each.our_seconds < each.torch_seconds or not each.ours
    with pytest.raises(dataclasses.FrozenInstanceError):
        first[0].ours = True


def test_the_planners_runners_up_are_raced():
    """A plan that runs is known by the workspace that it allocates."""
    trial = Trial((2, 4, 48, 40), (4, 1, 13, 13), padding=6, groups=4)
    arguments = trial.draw(torch.float32).arguments
    profiler = torch.autograd.profiler.profile(use_kineto=False, profile_memory=True)
    with cpu_threads(1):
        call = recorded(trial.ours, *arguments)
        first = current_plan(call)
        own = best_plans(call, choice(first.algorithm, first.variant), 3)[1:]
        engines = {(each.algorithm, each.variant) for each in _C.algorithms_of(False)}
        engines.remove((first.algorithm, first.variant))
        others = [plan for engine in engines for plan in best_plans(call, choice(*engine))]
        with enabled(), profiler:
            trial.pytorch(*arguments)

    def workspaces(plans):
        return {plan.workspace_bytes + _C.WORKSPACE_ALIGNMENT for plan in plans}

    allocated = {event.self_cpu_memory_usage for event in profiler.function_events}
    assert allocated >= workspaces([first])
    assert allocated & (workspaces(own) - workspaces([first, *others]))
    assert allocated & (workspaces(others) - workspaces([first, *own]))


def test_calls_that_differ_in_speed_are_decided_apart():
    input, weight, bias = LARGE_KERNEL.draw(torch.float32).arguments
    with enabled("model"), cpu_threads(1):
        LARGE_KERNEL.pytorch(input, weight, bias)
        LARGE_KERNEL.pytorch(input, weight)
        LARGE_KERNEL.pytorch(input[:1], weight)
        LARGE_KERNEL.pytorch(input.double(), weight.double())
        LARGE_KERNEL.pytorch(input.contiguous(memory_format=torch.channels_last), weight)
        F.conv2d(input, weight, groups=4)
        with cpu_threads(2):
            LARGE_KERNEL.pytorch(input, weight)
    assert len({each.call for each in decisions()}) == 7


def test_measuring_changes_no_tensor_random_state_or_gradient(device):
    def random_state():
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if input.is_cuda else [])]

    model, input = plain_model(device), images(device)
    watched = [input, *model.parameters()]
    before = [each.clone() for each in (*watched, *random_state())]
    pending, hooked = sum(each.square().sum() for each in model.parameters()), []
    model[0].weight.register_hook(hooked.append)
    enable()
    measured = step(model, input)
    assert len(timed()) == 6
    assert len(hooked) == 1
    assert have_same_bits([*watched, *random_state()], before)
    # Gradients that the turns of a race had added up would differ from those of a decided step.
    model.zero_grad()
    torch.testing.assert_close(step(model, input), measured)
    pending.backward()  # It would raise if a parameter's version had changed.


@pytest.mark.parametrize("choose", ["measure", "model"])
@pytest.mark.parametrize(
    "trial",
    [
        Trial((2, 8, 30), (8, 8, 1)),
        Trial((2, 8, 9, 9), (8, 8, 1, 1)),
        Trial((2, 8, 9, 9), (8, 8, 3, 3)),
        Trial((2, 8, 5, 5, 5), (8, 8, 3, 3, 3)),
    ],
    ids=["1", "1x1", "3x3", "3x3x3"],
)
def test_pytorchs_best_layers_are_not_timed(trial, choose, device):
    with enabled(choose):
        train(trial.pytorch, trial.draw(torch.float32).to(device))
    facts = [(each.ours, each.our_seconds, each.torch_seconds) for each in decisions()]
    assert facts == [(False, None, None)] * 3


def test_model_never_times_and_takes_a_clear_win(device):
    trial = Trial((8, 16, 56, 56), (16, 1, 31, 31), padding=15, groups=16)
    arguments = trial.draw(torch.float32).to(device).arguments
    with enabled("model"):
        assert same_bits(trial.pytorch(*arguments), trial.ours(*arguments))
    assert [(each.ours, each.our_seconds) for each in decisions()] == [(True, None)]


def test_deterministic_algorithms_decide_as_model_does(operands):
    with deterministic_algorithms():
        with enabled("model"):
            expected = train(LARGE_KERNEL.pytorch, operands)
        with enabled():
            assert_same_bits(train(LARGE_KERNEL.pytorch, operands), expected)
    assert ["deterministic" in each.reason for each in decisions()] == [True] * 3
    assert timed() == []


def test_new_lengths_reuse_their_neighbours_decisions(device):
    lengths = Random(0).sample(range(500, 4000), 200)
    signal, weight = torch.randn(1, 2, 4000, device=device), torch.randn(2, 1, 65, device=device)
    enable()
    for length in lengths:
        F.conv1d(signal[..., :length].contiguous(), weight, groups=2)
    # Timed lengths lie over 1.5 times apart, and these span a factor of 8.
    assert 2 <= len(timed()) <= 6
    assert sum("neighbour" in each.reason for each in decisions()) == len(lengths) - len(timed())


def test_the_table_is_bounded_and_keeps_what_was_timed():
    arguments = LARGE_KERNEL.draw(torch.float32).arguments
    enable()
    LARGE_KERNEL.pytorch(*arguments)
    (measured,) = decisions()
    weight = torch.ones(1, 1, 1)
    for length in range(1, _C.MAX_DECISIONS + 100):
        F.conv1d(torch.zeros(1, 1, length), weight)
    kept = decisions()
    assert _C.MAX_DECISIONS // 2 < len(kept) <= _C.MAX_DECISIONS
    assert kept[0] == measured
    assert f"[1, 1, {length}]" in kept[-1].call


def test_a_lower_workspace_limit_holds_for_a_decided_call(operands):
    enable()
    train(LARGE_KERNEL.pytorch, operands)
    with workspace_limit(2**16):
        assert_accurate(LARGE_KERNEL, operands, train(LARGE_KERNEL.pytorch, operands))


@pytest.mark.gpu
def test_measuring_survives_running_out_of_memory():
    operands = LARGE_KERNEL.draw(torch.float32).to("cuda")
    torch.cuda.empty_cache()
    # Room for the call, but not for the buffer that flushes the cache.
    allowed = torch.cuda.memory_reserved() + 32 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with enabled():
            routed = train(LARGE_KERNEL.pytorch, operands)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_accurate(LARGE_KERNEL, operands, routed)
