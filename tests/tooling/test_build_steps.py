"""What the build does again, and what it leaves."""

import os
import time

import pytest

import torch_convkit
from tools.compile import compile_step, link_step, own_instruction_sets, precompile_step, run_steps

EVERYTHING = {"one.cpp.o", "two.cpp.o", "both.so"}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "with a space"
    folder.mkdir()
    (folder / "value.h").write_text("constexpr int kValue = 1;")
    (folder / "one.cpp").write_text('#include "value.h"\nint one() { return kValue; }')
    (folder / "two.cpp").write_text("int two() { return 2; }")
    return folder


@pytest.fixture
def rebuilt(folder, capfd):
    def build(*flags, precompiled=None):
        compiler = ["c++", *flags]
        header = precompiled and precompile_step(compiler, folder, precompiled)
        objects = [compile_step(compiler, p, folder, header) for p in sorted(folder.glob("*.cpp"))]
        library = link_step(["c++", "-shared"], objects, ["-Wl,-rpath,$ORIGIN"], folder / "both.so")
        run_steps([*objects, library])
        # A file system's clock is coarse, and the next edit must be later than this build.
        earlier = time.time() - 10
        for path in folder.rglob("*"):
            os.utime(path, (earlier, earlier))
        return {line.rpartition("/")[2] for line in capfd.readouterr().out.splitlines()}

    return build


def test_only_what_reads_a_changed_header_is_built_again(folder, rebuilt):
    assert rebuilt() == EVERYTHING
    assert b"$ORIGIN" in (folder / "both.so").read_bytes()
    assert rebuilt() == set()
    (folder / "value.h").write_text("constexpr int kValue = 3;")
    assert rebuilt() == {"one.cpp.o", "both.so"}


def test_a_precompiled_header_comes_first_and_counts_for_every_source(folder, rebuilt):
    header = folder / "two.h"
    (folder / "two.cpp").write_text("int two() { return kTwo; }")
    header.write_text("constexpr int kTwo = 2;")
    assert rebuilt(precompiled=header) == {"two.h.gch", *EVERYTHING}
    assert rebuilt(precompiled=header) == set()
    header.write_text("constexpr int kTwo = 1 + 1;")
    assert rebuilt(precompiled=header) == {"two.h.gch", *EVERYTHING}


def test_a_native_build_takes_the_instruction_set_that_a_whole_one_picks(monkeypatch):
    monkeypatch.delenv("CONVKIT_CPU_ISA", raising=False)
    assert own_instruction_sets()[-1] == torch_convkit.device_info("cpu").name


def test_another_flag_builds_everything_again(rebuilt):
    rebuilt()
    assert rebuilt("-O1") == EVERYTHING


def test_a_header_may_go_away(folder, rebuilt):
    rebuilt()
    (folder / "value.h").unlink()
    (folder / "one.cpp").write_text("int one() { return 1; }")
    assert rebuilt() == {"one.cpp.o", "both.so"}


def test_a_failed_step_stops_the_build_with_its_message(folder, rebuilt, capfd):
    (folder / "two.cpp").write_text("#error a planted fault")
    with pytest.raises(SystemExit, match="the build failed"):
        rebuilt()
    assert "a planted fault" in capfd.readouterr().err
    assert not (folder / "both.so").exists()


def test_a_missing_make_is_named(rebuilt, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match="needs GNU make"):
        rebuilt()
