"""save_decisions and load_decisions."""

import json
from dataclasses import replace

import pytest
import torch
from layer_cases import run_python
from routed import LARGE_KERNEL, ROLES
from support import assert_accurate, same_bits

from torch_convkit import _C, decisions, enabled, load_decisions, save_decisions
from torch_convkit._plans import choice, forced
from torch_convkit._trial import PRIMITIVES, train

LOAD_AND_RUN = """
import torch, torch_convkit
torch.set_num_threads({threads})
torch_convkit.load_decisions("decisions.json")
with torch_convkit.enabled():
    torch.nn.functional.conv2d(*torch.load("arguments.pt"), padding=6, groups=4)
print([each.count for each in torch_convkit.decisions()])
"""


def measure_and_save(path, operands):
    with enabled():
        train(LARGE_KERNEL.pytorch, operands)
    save_decisions(path)
    return path


@pytest.fixture
def path(tmp_path):
    """A file of three measured decisions, which are in the table too."""
    return measure_and_save(tmp_path / "decisions.json", LARGE_KERNEL.draw(torch.float32))


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


@pytest.mark.parametrize("choose", ["measure", "model"])
def test_loaded_calls_are_not_decided_again(choose, device, tmp_path):
    operands = LARGE_KERNEL.draw(torch.float32).to(device)
    path = measure_and_save(tmp_path / "decisions.json", operands)
    saved = decisions()
    assert json.loads(path.read_text())["version"] == 1
    _C.forget_decisions()
    load_decisions(str(path))
    assert decisions() == saved
    with enabled(choose):
        train(LARGE_KERNEL.pytorch, operands)
    assert decisions() == [replace(each, count=2) for each in saved]


def test_another_process_finds_its_call_in_the_file(path):
    torch.save(LARGE_KERNEL.draw(torch.float32).arguments, path.with_name("arguments.pt"))
    program = LOAD_AND_RUN.format(threads=torch.get_num_threads())
    assert run_python("-c", program, folder=path.parent) == "[2, 1, 1]\n"


@pytest.mark.parametrize("our_role", ROLES)
def test_each_role_goes_its_own_way(our_role, device, tmp_path):
    def give_one_role_to_us(stored):
        for entry in stored["decisions"]:
            entry.update(ours=entry["role"] == our_role, plan=None)

    operands = LARGE_KERNEL.draw(torch.float32).to(device)
    path = measure_and_save(tmp_path / "decisions.json", operands)
    edit(path, give_one_role_to_us)
    load_decisions(path)
    with enabled():
        routed = train(LARGE_KERNEL.pytorch, operands)
    ours = train(LARGE_KERNEL.ours, operands)
    assert [same_bits(routed[name], ours[name]) for name in PRIMITIVES] == [
        role == our_role for role in ROLES
    ]
    assert_accurate(LARGE_KERNEL, operands, routed)


def test_a_stored_plan_is_the_one_that_runs(path):
    arguments = LARGE_KERNEL.draw(torch.float32).arguments
    outputs = []
    for algorithm in ("direct", "fused_tiles"):
        plan = [algorithm, "plain", {}]
        edit(path, lambda stored, plan=plan: stored["decisions"][0].update(ours=True, plan=plan))
        load_decisions(path)
        with enabled():
            outputs.append(LARGE_KERNEL.pytorch(*arguments))
        with forced(choice(algorithm, "plain")):
            assert same_bits(outputs[-1], LARGE_KERNEL.ours(*arguments))
        save_decisions(path)
        assert json.loads(path.read_text())["decisions"][0]["plan"] == plan
    assert not same_bits(*outputs)


def test_entries_for_another_device_are_skipped(path):
    saved = decisions()
    edit(path, lambda stored: stored["decisions"][0].update(device="Abacus 3000"))
    _C.forget_decisions()
    with pytest.warns(UserWarning, match=r"skipped 1 .* another device, Abacus 3000"):
        load_decisions(path)
    assert decisions() == saved[1:]


def test_entries_of_another_library_version_are_skipped(path):
    edit(path, lambda stored: stored.update(libraries="torch_convkit 99", decisions=[{"new": 1}]))
    _C.forget_decisions()
    with pytest.warns(UserWarning, match=r"skipped all .* torch_convkit 99"):
        load_decisions(path)
    assert decisions() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_with_a_byte_order_mark(encoding, path):
    saved = decisions()
    text = json.dumps(json.loads(path.read_text()), indent=2)
    path.write_text(text, encoding=encoding, newline="\r\n")
    _C.forget_decisions()
    load_decisions(path)
    assert decisions() == saved


def in_last_entry(**changes):
    return lambda path: edit(path, lambda stored: stored["decisions"][-1].update(changes))


DAMAGE = {
    "empty": lambda path: path.write_text(""),
    "cut_short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "binary": lambda path: path.write_bytes(b"PK\x03\x04\x80\xff"),
    "other_json": lambda path: path.write_text("[1, 2]"),
    "later_format": lambda path: edit(path, lambda stored: stored.update(version=2)),
    "no_list": lambda path: edit(path, lambda stored: stored.update(decisions={})),
    "missing_field": lambda path: edit(path, lambda stored: stored["decisions"][-1].pop("ours")),
    "short_signature": in_last_entry(signature=[1, 2]),
    "ours": in_last_entry(ours="no"),
    "role": in_last_entry(role="bias"),
    "seconds": in_last_entry(our_seconds="fast"),
    "negative_seconds": in_last_entry(our_seconds=-1.0, torch_seconds=1.0),
    "one_time": in_last_entry(our_seconds=1.0, torch_seconds=None),
    "count": in_last_entry(count=-5),
    "plan": in_last_entry(plan=["direct"]),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_changes_nothing(damage, path):
    damage(path)
    _C.forget_decisions()
    with pytest.raises(ValueError, match=r"decisions\.json is damaged"):
        load_decisions(path)
    assert decisions() == []


def test_no_decisions_make_a_valid_file(path):
    _C.forget_decisions()
    save_decisions(path)
    load_decisions(path)
    assert decisions() == []


def test_a_failed_save_names_the_path_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match=r"folder'$"):
        save_decisions(tmp_path / "folder")
    for function in (save_decisions, load_decisions):
        with pytest.raises(FileNotFoundError, match=r"absent/decisions\.json'$"):
            function(tmp_path / "absent/decisions.json")
    assert [each.name for each in tmp_path.rglob("*")] == ["folder"]
