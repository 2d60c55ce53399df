"""Rules for ``DTensor``: the placements under which each process can work on its own part.

Operands that are placed otherwise are redistributed to the cheapest of these.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from ._operators import WEIGHT_ROLE, every_overload

# Each choice has a placement for every result, and then for every tensor among the arguments.
Choices = list[list[Placement]]


def _layer(input: OpStrategy, weight: OpStrategy, bias: Any = None, *settings: Any) -> Choices:
    is_batched = input.ndim == weight.ndim
    parameters: list[Placement] = [Replicate()] * (1 if bias is None else 2)
    return [[Shard(0), Shard(0), *parameters]] if is_batched else []


def _convolve(
    first: OpStrategy, second: OpStrategy, bias: Any, result: int, size: list[int], *settings: Any
) -> Choices:
    if result != WEIGHT_ROLE:
        return _layer(first, second, bias)
    is_batched = first.ndim == len(size) + 2
    return [[Partial(), Shard(0), Shard(0)]] if is_batched else []


def _long_sum(input: OpStrategy, dims: list[int]) -> Choices:
    kept = [dim for dim in range(input.ndim) if dim not in dims]
    choices: Choices = [[Partial(), Shard(dim)] for dim in dims]
    return choices + [[Shard(place), Shard(dim)] for place, dim in enumerate(kept)]


def _signal(
    first: OpStrategy,
    second: OpStrategy,
    result: int,
    size: list[int],
    dtype: torch.dtype,
    dims: list[int],
    *settings: Any,
) -> Choices:
    """Along a dimension that does not slide, the result is summed if it is the one broadcast."""

    def placed(shape: Sequence[int], dim: int, if_broadcast: Placement) -> Placement:
        return Shard(len(shape) + dim) if len(shape) >= -dim and shape[dim] != 1 else if_broadcast

    choices: Choices = []
    for dim in range(-max(first.ndim, second.ndim), 0):
        operands = [placed(each.shape, dim, Replicate()) for each in (first, second)]
        if dim not in dims and any(each.is_shard() for each in operands):
            choices.append([placed(size, dim, Partial()), *operands])
    return choices


def _along_rows(tensors: int) -> Callable[..., Choices]:
    return lambda input, *others: [[Shard(dim)] * tensors for dim in range(input.ndim - 1)]


def _decomposed(operator: Any, arguments: Any, keywords: Any) -> Any:
    return operator.decompose(*arguments, **keywords)


def _register(
    operator: Any, sharded_choices: Callable[..., Choices], whole_size: str | None = None
) -> None:
    """``whole_size`` names an argument with the result's size, which each process needs cut."""
    results = len(operator._schema.returns)

    def strategy(call: OpSchema) -> OpStrategy:
        replicated = [Replicate()] * (results + len(call.args_strategy))
        choices: list[Any] = [replicated, *sharded_choices(*call.args_schema)]
        mesh = call.get_mesh_from_args()
        return expand_to_full_mesh_op_strategy(mesh, call, choices, input_index=results)

    # Decisions are cached with the result's size. PyTorch's public register_sharding would leave
    # lists such as the stride out of that cache's key.
    every_argument = RuntimeSchemaInfo(static_argnum=0)
    propagator = DTensor._op_dispatcher.sharding_propagator
    propagator.register_op_strategy(operator, strategy, every_argument)
    if whole_size:
        names = [argument.name for argument in operator._schema.arguments]
        propagator.op_to_shape_and_stride_idx[operator] = names.index(whole_size)


for _overload in every_overload():
    _register(_overload, _layer)
_register(torch.ops.convkit._convolve.default, _convolve)
_register(torch.ops.convkit._signal.default, _signal, whole_size="size")
_register(torch.ops.convkit._long_sum.default, _long_sum)
_register(torch.ops.convkit.half_complex_repack.default, _along_rows(tensors=2))
_register(torch.ops.convkit.half_complex_pack.default, _along_rows(tensors=3))
_register(torch.ops.convkit.half_complex_unpack.default, _along_rows(tensors=3))
# In inference mode, later releases of PyTorch would run these whole on each part, and a Filter
# would refuse a part for its size.
_handlers: dict[Any, Any] = DTensor._op_dispatcher._custom_op_handlers
for _composite in (torch.ops.convkit._apply_filter, torch.ops.convkit._convolve_signal):
    _handlers[_composite.default] = _decomposed
