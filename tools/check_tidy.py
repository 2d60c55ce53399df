"""Runs clang-tidy on the C++ that needs no PyTorch; GPU kernels get the emulator's HIP header."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .compile import ISA_FLAGS, KERNELS, built_sets_macro, gpu_sources, job_count
from .emulator import SOURCES, TARGET_MACROS

FLAGS = [
    *("-x", "c++", "-std=c++17", "-Wall", "-Wno-psabi", "-Wno-missing-braces"),
    *(f"-I{KERNELS}", f"-I{SOURCES}", f"-I{SOURCES / 'include'}"),
    *TARGET_MACROS["gfx942"],
    *ISA_FLAGS["avx2"],
    "-DCONVKIT_ISA=avx2",
    built_sets_macro(["avx2"]),
]


def findings(source: Path) -> str:
    tidy = Path(sys.executable).with_name("clang-tidy")
    command = [str(tidy), "--quiet", str(source), "--", *FLAGS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else result.stdout + result.stderr


def main() -> None:
    sources = [*gpu_sources(), *sorted(KERNELS.rglob("*.cpp"))]
    with ThreadPoolExecutor(job_count()) as pool:
        reports = [report for report in pool.map(findings, sources) if report]
    print(*reports, f"clang-tidy: findings in {len(reports)} of {len(sources)} files", sep="\n")
    sys.exit(1 if reports else 0)


if __name__ == "__main__":
    main()
