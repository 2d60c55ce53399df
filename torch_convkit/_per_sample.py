"""The rule for ``call_for_per_sample_grads``, which wraps parameters in ExpandedWeights.

Each sample is convolved with its own view of the parameters, whose gradient is then that sample's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils._expanded_weights.expanded_weights_impl import (
    ExpandedWeight,
    implements_per_sample_grads,
)
from torch.nn.utils._expanded_weights.expanded_weights_utils import (
    set_grad_sample_if_exists,
    standard_kwargs,
    unpack_expanded_weight_or_tensor,
)

from ._operators import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS, every_overload


def _for_each_sample(parameter: Tensor, samples: int) -> Tensor:
    values: Tensor = unpack_expanded_weight_or_tensor(parameter)
    views = values.detach().expand(samples, *values.shape)
    if isinstance(parameter, ExpandedWeight):
        if parameter.batch_size != samples:
            raise RuntimeError(
                f"batch_size is {parameter.batch_size}, but input has {samples} samples"
            )
        views.requires_grad_().register_hook(
            lambda gradients: set_grad_sample_if_exists(parameter, lambda _: gradients)
        )
    return views


def _convolve_each_sample(
    operator: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *settings: Any,
    **named_settings: Any,
) -> Tensor:
    if len(input.shape) != len(weight.shape):
        raise RuntimeError(
            f"per-sample gradients need a batched input, but got size {list(input.shape)}"
        )

    def convolve(sample: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return operator(sample, weight, bias, *settings, **named_settings)

    parameters = [_for_each_sample(each, len(input)) for each in (weight, bias) if each is not None]
    output: Tensor = torch.vmap(convolve)(input, *parameters)
    return output


class _Rule:
    @staticmethod
    def apply(names: tuple[str, ...], operator: Callable[..., Tensor], *values: Any) -> Tensor:
        """ExpandedWeight calls this as it would an autograd Function."""
        args, kwargs = standard_kwargs(names, values)
        return _convolve_each_sample(operator, *args, **kwargs)


for _operator in (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, *every_overload()):
    implements_per_sample_grads(_operator)(_Rule)
