"""Chooses the GPU targets of a build, from the environment or from the visible GPUs."""

import os
import re
import sys
from collections.abc import Collection
from typing import NamedTuple

import torch

# Built when no GPU is visible and the environment names none.
DEFAULT_CUDA_TARGETS = "8.0+PTX 9.0"
DEFAULT_ROCM_TARGETS = "gfx90a gfx942 gfx1100 gfx1201"

VISIBLE_GPUS = "native"

# As torch.utils.cpp_extension reads them.
NAMED_CUDA_TARGETS = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
}

Capability = tuple[int, int]

# Its fastest matrix instructions exist only in the variant "a" of its target.
HOPPER: Capability = (9, 0)


class CudaTarget(NamedTuple):
    capability: Capability
    variant: str = ""  # "a" is for one chip alone, and "f" for one family
    with_ptx: bool = False

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{major}.{minor}{self.variant}{'+PTX' if self.with_ptx else ''}"

    def code_flags(self) -> list[str]:
        portable = "{}{}".format(*self.capability)
        real = portable + (self.variant or ("a" if self.capability == HOPPER else ""))
        flags = [f"-gencode=arch=compute_{real},code=sm_{real}"]
        if self.with_ptx:
            # A variant's own PTX would not serve later generations.
            flags.append(f"-gencode=arch=compute_{portable},code=compute_{portable}")
        return flags


def visible_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[;,\s]+", text) if word]


def _requested(variable: str, visible: list[str], default: str) -> list[str]:
    words = _words(os.environ.get(variable, "")) or [VISIBLE_GPUS]
    native = visible or _words(default)
    return [name for word in words for name in (native if word == VISIBLE_GPUS else [word])]


def _parse_cuda_target(name: str) -> CudaTarget:
    match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", name)
    if match is None:
        raise SystemExit(
            f"TORCH_CUDA_ARCH_LIST: expected targets such as 8.6, 9.0a, 9.0+PTX, Ampere or "
            f"{VISIBLE_GPUS}, but got {name}"
        )
    return CudaTarget((int(match[1]), int(match[2])), match[3], bool(match[4]))


def _compilable(target: CudaTarget, known: Collection[Capability]) -> CudaTarget | None:
    """A card that is newer than nvcc can still run the PTX of an earlier generation."""
    if target.capability in known:
        return target
    generations = [(major, minor) for major, minor in known if minor == 0]
    earlier = [capability for capability in generations if capability < target.capability]
    substitute = CudaTarget(max(earlier), with_ptx=True) if earlier else None
    outcome = f"building {substitute} in its place" if substitute else "leaving it out"
    print(f"torch_convkit: this nvcc does not know {target}; {outcome}", file=sys.stderr)
    return substitute


def cuda_targets(known: Collection[Capability]) -> list[CudaTarget]:
    """Oldest first. `known` is what nvcc can compile for."""
    visible = [str(CudaTarget(torch.cuda.get_device_capability(i))) for i in visible_gpus()]
    words = _requested("TORCH_CUDA_ARCH_LIST", visible, DEFAULT_CUDA_TARGETS)
    names = [name for word in words for name in _words(NAMED_CUDA_TARGETS.get(word, word))]
    targets = {t for name in names if (t := _compilable(_parse_cuda_target(name), known))}
    if not targets:
        raise SystemExit(
            f"torch_convkit: this nvcc compiles for {CudaTarget(min(known))} and later, and so for "
            f"none of {' '.join(names)}. Install a PyTorch and an nvcc of an earlier CUDA, name "
            "other targets in TORCH_CUDA_ARCH_LIST, or set CONVKIT_CPU_ONLY=1."
        )
    if portable := [target for target in targets if not target.variant]:
        targets.add(max(portable)._replace(with_ptx=True))
    return sorted(t for t in targets if t.with_ptx or t._replace(with_ptx=True) not in targets)


def rocm_targets() -> list[str]:
    cards = [torch.cuda.get_device_properties(i).gcnArchName for i in visible_gpus()]
    visible = [card.partition(":")[0] for card in cards]
    targets = set(_requested("PYTORCH_ROCM_ARCH", visible, DEFAULT_ROCM_TARGETS))
    # A plain gfx90a covers gfx90a:xnack+, and the compiler refuses the two together.
    return sorted(t for t in targets if ":" not in t or t.partition(":")[0] not in targets)
