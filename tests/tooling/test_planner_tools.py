"""`python -m benchmarks regret` and `fit`. The fit gets made-up times, so nothing is timed."""

import itertools
import json
import math
import re
from dataclasses import replace

import pytest
import torch
from known_devices import H100, KNOWN_DEVICES, limits_of

from benchmarks.__main__ import main
from benchmarks.planner import fit, problems, regret
from benchmarks.planner.runs import Contest, Run, TimedPlan, read_run, write_run
from torch_convkit import _C
from torch_convkit._plans import choice, current_plan, problem_of
from torch_convkit._trial import PRIMITIVES

BY_HAND = _C.CostTable({}).by_name()


def first_problems(device_type, count, seed=0):
    return list(itertools.islice(problems.random_problems(device_type, seed), count))


def call_of(problem):
    return problem.trial.calls(problem.without_values())[problem.primitive]


def made_up_run(limits, costs, count=40):
    """On a device that takes just the time that `costs` say."""
    table, options, contests = _C.CostTable(costs), _C.PlanOptions(), []
    for problem in first_problems("cuda" if limits.is_gpu else "cpu", count):
        native = problem_of(call_of(problem))
        plans = [
            TimedPlan(plan.algorithm, plan.variant, plan.choices, plan.seconds, 1)
            for traits in _C.algorithms_of(limits.is_gpu)
            for plan in _C.best_plans(
                native, limits, options, choice(traits.algorithm, traits.variant), table, 1
            )
        ]
        contests.append(Contest(problem, plans))
    return Run(limits, options, contests)


def rows_of(table):
    rows = re.findall(r'^\{"(.+)", "(.+)", (.+)\},$', table.read_text(), re.MULTILINE)
    return {(device, name): float(value) for device, name, value in rows}


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_problems_follow_their_seed_and_are_of_all_kinds(device_type):
    drawn = first_problems(device_type, 60)
    assert drawn == first_problems(device_type, 60) != first_problems(device_type, 60, seed=1)
    assert {problem.primitive for problem in drawn} == set(PRIMITIVES)
    assert len({(p.trial.axes, p.trial.transposed) for p in drawn}) == 6
    assert len({p.layout for p in drawn}) == 2


def test_regret_times_the_chosen_plan_first_and_keeps_the_times(
    device, tmp_path, monkeypatch, capsys
):
    tiny = problems.Scale(2**8, 2**13, 1e6, {"float32": 1})
    monkeypatch.setitem(problems.SCALES, device.type, tiny)
    monkeypatch.setitem(regret.RACE_SECONDS, device.type, 0)
    path = tmp_path / "run.json"
    assert main(["regret", f"--device={device}", "--problems=4", f"--output={path}"]) == 0
    assert "4 problems: mean regret" in capsys.readouterr().out
    contests = read_run(path).contests
    assert [contest.problem for contest in contests] == first_problems(device.type, 4)
    for contest in contests:
        problem, first = contest.problem, contest.plans[0]
        chosen = current_plan(problem.trial.calls(problem.draw(device))[problem.primitive])
        assert (first.algorithm, first.choices) == (chosen.algorithm, chosen.choices)
        assert all(plan.seconds > 0 for plan in contest.plans)
    assert sum(len(contest.plans) for contest in contests) > len(contests)


def test_a_transform_of_a_short_filter_is_regretted_only_for_a_large_gain():
    direct = TimedPlan("direct", "plain", {}, 3.0, 1)
    transform = TimedPlan("fused_tiles", "plain", {}, 2.5, 1.5)
    assert Contest(None, [direct, transform]).ratio() == 1
    assert Contest(None, [direct, replace(transform, seconds=1.0)]).ratio() == 2


@pytest.mark.parametrize(
    ("limits", "name"),
    [
        (H100, "gpu.direct.shared_load_instructions"),
        (limits_of("another", processors=4, wavefront_size=8), "cpu.direct.load_cycles"),
    ],
    ids=["gpu", "cpu"],
)
def test_the_fit_finds_a_cost_and_leaves_other_devices_alone(limits, name, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "ROUNDS", 3)
    monkeypatch.setattr(fit, "STIFFNESS", 1e-5)  # These few times have no noise.
    run, table = tmp_path / "run.json", tmp_path / "costs.inc"
    write_run(made_up_run(limits, {name: 2 * BY_HAND[name]}), run)
    table.write_text(f'{{"other", "{name}", 7}},\n{{"{limits.name}", "gone", 1}},\n')
    assert main(["fit", str(run), f"--table={table}"]) == 0
    rows = rows_of(table)
    assert rows.pop(("other", name)) == 7
    moves = {cost: abs(math.log(value / BY_HAND[cost])) for (_, cost), value in rows.items()}
    assert max(moves, key=moves.get) == name
    assert rows[limits.name, name] == pytest.approx(2 * BY_HAND[name], rel=0.02)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "is not what `regret --output` writes"),
        (lambda text: json.dumps([]), "is not what `regret --output` writes"),
        (lambda text: text.replace("NVIDIA", "OTHER"), "must be of one device"),
        (lambda text: text.replace('"direct"', '"gone"'), "cannot be made"),
    ],
)
def test_a_bad_run_leaves_the_table_as_it_was(damage, message, tmp_path, capsys):
    good, bad, table = tmp_path / "good.json", tmp_path / "bad.json", tmp_path / "costs.inc"
    write_run(made_up_run(H100, {}, 2), good)
    bad.write_text(damage(good.read_text()))
    table.write_text("// as it was\n")
    with pytest.raises(SystemExit):
        main(["fit", str(good), str(bad), f"--table={table}"])
    assert message in capsys.readouterr().err
    assert table.read_text() == "// as it was\n"


def test_the_build_holds_the_table_of_the_sources():
    rows = rows_of(fit.TABLE)
    assert rows
    for (device, name), value in rows.items():
        assert _C.CostTable.of_device(device).by_name()[name] == value


def test_a_device_that_was_never_fitted_borrows_costs():
    borrowed = _C.CostTable.of_device(KNOWN_DEVICES["t4"].name).by_name()
    for name, value in borrowed.items():
        lender = H100.name if name.startswith("gpu.") else "avx2"
        assert value == _C.CostTable.of_device(lender).by_name()[name]
    assert borrowed != BY_HAND


def test_an_unknown_cost_is_refused():
    with pytest.raises(ValueError, match=r"no cost named cpu\.colour"):
        _C.CostTable({"cpu.colour": 1})


def test_planning_needs_no_values():
    (problem,) = first_problems("cpu", 1)
    drawn, bare = problem.draw(torch.device("cpu")), problem.without_values()
    assert [t.stride() for t in bare.arguments] == [t.stride() for t in drawn.arguments]
