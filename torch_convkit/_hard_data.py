"""Operands at the edges of what the convolutions promise, and how their results are judged."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ._trial import INPUT_GRADIENT, OUTPUT, Operands, Trial

# In powers of two: what a random sum gains over its terms, and what draws spread about their scale.
_HEADROOM = 10
# About 1e-4, as in training. Half of such float16 values are subnormal.
_SMALL_GRADIENT = -13


def top_exponent(dtype: torch.dtype) -> int:
    """That of the dtype's largest power of two."""
    return math.frexp(torch.finfo(dtype).max)[1] - 1


def scaled(operands: Operands, input: int, weight: int, grad_output: int) -> Operands:
    """Each operand times two to the power given; the bias goes with the output."""

    def times(values: Tensor, exponent: int) -> Tensor:
        return (values.double() * 2.0**exponent).to(values.dtype)

    return Operands(
        times(operands.input, input),
        times(operands.weight, weight),
        None if operands.bias is None else times(operands.bias, input + weight),
        times(operands.grad_output, grad_output),
    )


def tiny(operands: Operands) -> Operands:
    if operands.input.dtype == torch.float16:
        return scaled(operands, 0, 0, _SMALL_GRADIENT)
    top = top_exponent(operands.input.dtype)
    return scaled(operands, top // 2, _HEADROOM - top, 0)


def huge(operands: Operands) -> Operands:
    return scaled(operands, top_exponent(operands.input.dtype) - _HEADROOM, 0, 0)


def _with_images(operands: Operands, change: Callable[[Tensor], Tensor]) -> Operands:
    return replace(operands, input=change(operands.input), grad_output=change(operands.grad_output))


def with_nans(operands: Operands) -> Operands:
    def sprinkled(images: Tensor) -> Tensor:
        values = images.flatten().clone()
        values[0], values[len(values) // 2], values[-1] = math.nan, math.inf, -math.inf
        return values.view(images.shape)

    return _with_images(operands, sprinkled)


def with_silence(operands: Operands) -> Operands:
    """The first two thirds of each row are zero, and so are the negative values of the rest."""

    def muted(images: Tensor) -> Tensor:
        values = images.relu()
        values[..., : 2 * images.size(-1) // 3] = 0
        return values

    return _with_images(operands, muted)


def reached(trial: Trial, marks: Operands) -> dict[str, Tensor]:
    """Which results read a true value of the input or of the output's gradient."""
    ones = replace(marks.map(Tensor.double), weight=torch.ones(trial.weight_shape), bias=None)
    return {name: sums > 0 for name, sums in trial.references(ones).items()}


def errors(
    trial: Trial, operands: Operands, results: dict[str, Tensor], references: dict[str, Tensor]
) -> dict[str, float]:
    """The promised measure of each result, or infinity if it breaks another promise."""
    finite = operands.map(lambda values: values.nan_to_num(0, 0, 0))
    is_exact = operands.input.dtype in (torch.float32, torch.float64) and not operands.input.all()
    heard = reached(trial, operands.map(lambda values: values != 0)) if is_exact else {}
    measures = {}
    for name, result in results.items():
        result, reference = result.cpu(), references[name]
        is_lost, must_be_lost = ~result.isfinite(), ~reference.isfinite()
        if name in (OUTPUT, INPUT_GRADIENT):
            holds = torch.equal(is_lost, must_be_lost)
            if is_exact:
                holds &= torch.equal(result[~heard[name]].double(), reference[~heard[name]])
        else:
            holds = bool(is_lost.any() == must_be_lost.any())
        rest = [{name: each.masked_fill(is_lost | must_be_lost, 0)} for each in (result, reference)]
        measures[name] = trial.errors(finite, *rest)[name] if holds else math.inf
    return measures
