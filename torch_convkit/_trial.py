"""One convolution on random data, by our kernels and by PyTorch's, for checks and timings."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _C
from ._accuracy import relative_error, widened
from ._functional import (
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fft_conv1d,
    fft_conv2d,
    fft_conv3d,
)
from ._plans import best_plans, current_plan, forced, problem_of

OUTPUT = "output"
INPUT_GRADIENT = "input gradient"
WEIGHT_GRADIENT = "weight gradient"
BIAS_GRADIENT = "bias gradient"
PRIMITIVES = (OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT)

Shape = tuple[int, ...]
Function = Callable[..., Tensor]

# For each count of axes: the convolution, and its transposed form.
_OURS: dict[int, tuple[Function, Function]] = {
    1: (fft_conv1d, conv_transpose1d),
    2: (fft_conv2d, conv_transpose2d),
    3: (fft_conv3d, conv_transpose3d),
}
_PYTORCHS: dict[int, tuple[Function, Function]] = {
    1: (F.conv1d, F.conv_transpose1d),
    2: (F.conv2d, F.conv_transpose2d),
    3: (F.conv3d, F.conv_transpose3d),
}


@dataclass(frozen=True)
class Operands:
    input: Tensor
    weight: Tensor
    bias: Tensor | None
    grad_output: Tensor

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return (self.input, self.weight) + (() if self.bias is None else (self.bias,))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Operands":
        bias = None if self.bias is None else change(self.bias)
        return Operands(change(self.input), change(self.weight), bias, change(self.grad_output))

    def to(self, device: torch.device | str) -> "Operands":
        return self.map(lambda values: values.to(device))

    def with_channels_last(self) -> "Operands":
        """For batches of any rank. A 1-D one becomes a transposed [batch, time, channel] tensor."""

        def move(values: Tensor) -> Tensor:
            return values.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)

        # PyTorch has no such format for a 1-D layer, so a model leaves that weight as it is.
        weight = self.weight if self.weight.dim() == 3 else move(self.weight)
        return replace(
            self, input=move(self.input), weight=weight, grad_output=move(self.grad_output)
        )


def forward(function: Function, operands: Operands) -> dict[str, Tensor]:
    return {OUTPUT: function(*operands.arguments)}


def forward_and_backward(
    function: Function, arguments: Sequence[Tensor], grad_output: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The output, and the gradients of those arguments that require one. None is stored."""
    output = function(*arguments)
    leaves = [argument for argument in arguments if argument.requires_grad]
    return output, torch.autograd.grad(output, leaves, grad_output) if leaves else ()


def train(function: Function, operands: Operands) -> dict[str, Tensor]:
    """The output and the gradients, by name."""
    # Autograd ties a leaf to the stream of its first use, which would break a later capture.
    leaves = [argument.detach().requires_grad_() for argument in operands.arguments]
    output, gradients = forward_and_backward(function, leaves, operands.grad_output)
    names = (INPUT_GRADIENT, WEIGHT_GRADIENT, BIAS_GRADIENT)
    return {OUTPUT: output.detach(), **dict(zip(names, gradients, strict=False))}


PASSES = {"forward": forward, "train": train}


def channels_last(values: Tensor) -> Tensor:
    """A copy of a 4-D or 5-D tensor in that format; anything else as it is."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(values.dim())
    return values if layout is None else values.clone(memory_format=layout)


@dataclass(frozen=True)
class Trial:
    """The shapes and settings of a convolution, whose weight tells its count of axes."""

    input_shape: Shape
    weight_shape: Shape
    stride: int | Shape = 1
    padding: int | Shape | str = 0
    dilation: int | Shape = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int | Shape = 0
    has_bias: bool = True

    @staticmethod
    def of_layer(
        batch: int,
        inputs: int,
        outputs: int,
        image: Shape,
        kernel: Shape,
        *,
        groups: int = 1,
        transposed: bool = False,
        **settings: Any,
    ) -> "Trial":
        """A layer without bias, from `inputs` channels to `outputs`."""
        if inputs % groups or outputs % groups:
            raise ValueError(f"groups {groups} must divide the channels, {inputs} and {outputs}")
        channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
        shapes = (batch, inputs, *image), (*channels, *kernel)
        return Trial(*shapes, groups=groups, transposed=transposed, has_bias=False, **settings)

    @property
    def settings(self) -> dict[str, Any]:
        names = ["stride", "padding", "dilation", "groups"]
        if self.transposed:
            names.append("output_padding")
        return {name: getattr(self, name) for name in names}

    @property
    def axes(self) -> int:
        return len(self.weight_shape) - 2

    @property
    def image(self) -> Shape:
        return self.input_shape[-self.axes :]

    @property
    def kernel(self) -> Shape:
        return self.weight_shape[2:]

    @property
    def output_shape(self) -> Shape:
        shapes = (self.input_shape, self.weight_shape)
        return tuple(self.ours(*(torch.empty(shape, device="meta") for shape in shapes)).shape)

    @property
    def products(self) -> int:
        """The multiplications of direct convolution; each gradient has as many."""
        return self._products(self.input_shape, self.weight_shape, self.output_shape)

    @property
    def group_channels(self) -> tuple[int, int]:
        """The input and the output channels of one group."""
        first, second = self.weight_shape[0] // self.groups, self.weight_shape[1]
        return (first, second) if self.transposed else (second, first)

    @property
    def mixes_channels(self) -> bool:
        return max(self.group_channels) > 1

    def by_axis(self, setting: str) -> Shape:
        """A numeric setting, with one value for each axis."""
        value = getattr(self, setting)
        return (value,) * self.axes if isinstance(value, int) else tuple(value)

    @property
    def function(self) -> Function:
        return _OURS[self.axes][self.transposed]

    def ours(self, *tensors: Tensor) -> Tensor:
        return self.function(*tensors, **self.settings)

    def pytorch(self, *tensors: Tensor) -> Tensor:
        return _PYTORCHS[self.axes][self.transposed](*tensors, **self.settings)

    def draw(
        self,
        dtype: torch.dtype,
        positive: bool = False,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> Operands:
        """Operands scaled so that zero-mean outputs are about 1. Devices differ in their draws."""
        generator = torch.Generator(device).manual_seed(seed)
        sample = torch.rand if positive else torch.randn

        def random(shape: Shape) -> Tensor:
            # PyTorch's 16-bit draws are coarser than those types allow.
            precise = torch.promote_types(dtype, torch.float32)
            return sample(shape, dtype=precise, device=device, generator=generator).to(dtype)

        inputs, outputs = self.group_channels
        terms = inputs * math.prod(self.kernel)
        input, weight = random(self.input_shape), random(self.weight_shape) / math.sqrt(terms)
        bias = random((outputs * self.groups,)) if self.has_bias else None
        return Operands(input, weight, bias, random(self.output_shape))

    def references(self, operands: Operands) -> dict[str, Tensor]:
        """The output and the gradients by PyTorch, in float64 on the CPU."""
        return train(self.pytorch, operands.map(lambda values: widened(values.cpu()).contiguous()))

    def errors(
        self, operands: Operands, results: dict[str, Tensor], references: dict[str, Tensor]
    ) -> dict[str, float]:
        """The promised measure of each of `results`."""
        input, weight, grad_output = operands.input, operands.weight, operands.grad_output
        products = self._products(input.shape, weight.shape, grad_output.shape)
        sums = {
            OUTPUT: (input, weight, products),
            INPUT_GRADIENT: (grad_output, weight, products),
            WEIGHT_GRADIENT: (grad_output, input, products),
            BIAS_GRADIENT: (grad_output, torch.ones(1), grad_output.numel()),
        }
        return {
            name: relative_error(result, references[name], *sums[name])
            for name, result in results.items()
        }

    def primitive(self, operands: Operands, name: str) -> Callable[[], object]:
        """A function that computes only that one of PRIMITIVES, in the thread that calls it."""
        input = operands.input.detach().requires_grad_(name == INPUT_GRADIENT)
        weight = operands.weight.detach().requires_grad_(name == WEIGHT_GRADIENT)
        if name == OUTPUT:
            return functools.partial(self.ours, input, weight)
        nodes: list[Any] = []
        _C.record_call(lambda: nodes.append(self.ours(input, weight).grad_fn))
        return torch.no_grad()(lambda: nodes[0](operands.grad_output))

    def calls(self, operands: Operands) -> dict[str, _C.RecordedCall]:
        """What the convolution and its two gradients would do, unless empty. Nothing is run."""
        calls = {name: _C.record_call(self.primitive(operands, name)) for name in PRIMITIVES}
        return {name: call for name, call in calls.items() if call and call.problem}

    def plans(self, operands: Operands) -> dict[str, _C.Plan]:
        """Those that the three get now, under what is forced."""
        return {name: current_plan(call) for name, call in self.calls(operands).items()}

    @contextmanager
    def forced_where_possible(
        self, operands: Operands, only: _C.Forced
    ) -> Iterator[dict[str, _C.Plan]]:
        """Forces those of the three that can run so, and gives their plans."""
        calls = self.calls(operands)
        plans = {name: plan for name, call in calls.items() for plan in best_plans(call, only)}
        with forced(only, [problem_of(calls[name]).role for name in plans]):
            yield plans

    def _products(self, input_shape: Shape, weight_shape: Shape, output_shape: Shape) -> int:
        # Each value on this side meets every tap of its channel once.
        coarse_side = input_shape if self.transposed else output_shape
        return math.prod(coarse_side) * math.prod(weight_shape[1:])
