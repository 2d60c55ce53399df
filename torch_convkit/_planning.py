"""The planner, the shared constants and device facts, as Python sees them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _C
from ._plans import current_plan, recorded, tile_of

_LARGEST_LIMIT = 2**62


@dataclass(frozen=True)
class Tile:
    """The size of an FFT tile, and the count of bins in its half spectrum.

    A volume is transformed slice by slice: ``bins`` are those of one slice, and ``depth`` counts
    the slices that are taken at a time.
    """

    height: int
    width: int
    bins: int
    depth: int = 1


@dataclass(frozen=True)
class Plan:
    """How a convolution will run. The values may change between releases.

    ``tile`` is None for an algorithm without FFTs. On a CPU, a launch is a parallel step.
    """

    algorithm: str
    tile: Tile | None
    launches: int
    workspace_bytes: int


@dataclass(frozen=True)
class DeviceInfo:
    """Facts about a device. A CPU's name is the instruction set in use, and its wavefront size is
    the count of floats in a vector."""

    backend: str
    name: str
    wavefront_size: int
    max_workgroup_size: int
    shared_memory_bytes: int
    alignment: int


def _tile(tile: _C.Tile, depth: int = 1) -> Tile:
    return Tile(tile.height, tile.width, tile.bins, depth)


def _integer(name: str, value: Any, least: int, most: int = _C.MAX_EXTENT) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, but got {value!r}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, but got {number}")
    return number


def _pair(name: str, value: int | Sequence[int], least: int) -> tuple[int, int]:
    values = value if isinstance(value, Sequence) else [value]
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be an int or a list of one or two, but got {value!r}")
    return _integer(name, values[0], least), _integer(name, values[-1], least)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Plan:
    """Returns the plan of the convolution ``function(*args, **kwargs)`` without running it."""
    call = recorded(function, *args, **kwargs)
    if call.problem is None:
        return Plan("direct", None, call.other_launches, 0)
    plan = current_plan(call)
    sides = tile_of(plan)
    launches = call.runs * plan.launches + call.other_launches
    tile = sides and _tile(_C.Tile(*sides), plan.choices.get("tile_depth", 1))
    return Plan(plan.algorithm, tile, launches, plan.workspace_bytes)


def fft_tile(height: int, width: int) -> Tile:
    """Returns the default tile for an image, at which the planner starts its search."""
    return _tile(_C.default_tile(_integer("height", height, 1), _integer("width", width, 1)))


def conv_transpose2d_output_size(
    input_size: int | Sequence[int],
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
) -> tuple[int, int]:
    """Returns the (height, width) that :func:`conv_transpose2d` gives."""
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    extras = _pair("output_padding", output_padding, 0)
    if any(extra >= max(limits) for extra, *limits in zip(extras, strides, dilations, strict=True)):
        raise ValueError(
            "output_padding must be smaller than either stride or dilation, but got output_padding "
            f"{output_padding}, stride {stride} and dilation {dilation}"
        )
    height, width = map(
        _C.transposed_output_size,
        _pair("input_size", input_size, 1),
        _pair("kernel_size", kernel_size, 1),
        strides,
        _pair("padding", padding, 0),
        extras,
        dilations,
    )
    if min(height, width) < 1:
        raise ValueError(f"padding {padding} leaves an output of {height} x {width}")
    return height, width


def device_limits(device: torch.device | str | int) -> _C.DeviceLimits:
    device = torch.device(device)
    if device.type == "cpu":
        return _C.device_limits(_C.CPU_INDEX)
    if device.type != "cuda":
        raise ValueError(f"device must be a CPU or a GPU, but got {device}")
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise RuntimeError(f"device is {device}, but PyTorch sees {count} GPUs")
    return _C.device_limits(torch.cuda.current_device() if device.index is None else device.index)


def device_info(device: torch.device | str | int) -> DeviceInfo:
    """Returns the facts about ``device`` that shape the kernels' work."""
    limits = device_limits(device)
    return DeviceInfo(
        limits.backend,
        limits.name,
        limits.wavefront_size,
        limits.max_workgroup_size,
        limits.shared_bytes,
        _C.WORKSPACE_ALIGNMENT,
    )


def set_workspace_limit(nbytes: int) -> None:
    """Bounds the scratch memory of each later call, in all threads. Larger work goes in chunks."""
    _C.set_workspace_limit(min(_integer("nbytes", nbytes, 0, 2**64), _LARGEST_LIMIT))


def get_workspace_limit() -> int:
    """Returns the bound on one call's scratch memory in bytes; 512 MiB unless it was set."""
    return _C.plan_options(_C.CPU_INDEX).workspace_limit
