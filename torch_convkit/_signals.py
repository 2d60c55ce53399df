"""Convolution and correlation of signals and images, with the conventions of ``scipy.signal``."""

# TorchScript reads these annotations, and knows only the forms of the typing module.
# ruff: noqa: UP006, UP007, UP035, UP045
# torch.ops has no types.
# mypy: disable-error-code="no-any-return"
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, List, Optional, Tuple, Union

import torch
from torch import Tensor, nn
from torch._jit_internal import is_scripting

from ._arguments import check_tensor, sequence_of_ints
from ._functional import _listed_triple

if TYPE_CHECKING:
    Dims = Union[int, Sequence[int], None]
else:
    Dims = Union[int, List[int], Tuple[int], Tuple[int, int], Tuple[int, int, int], None]


def _settings(mode: Any, boundary: Any, dim: Any) -> Tuple[str, str, Any]:
    """Their values are for the operator to judge."""
    for name, value in (("mode", mode), ("boundary", boundary)):
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, but got {value!r}")
    return mode, boundary, None if dim is None else sequence_of_ints("dim", dim)


def convolve(
    input: Tensor, kernel: Tensor, mode: str = "full", *, boundary: str = "zeros", dim: Dims = None
) -> Tensor:
    """Convolves ``input`` with ``kernel`` along one to three dimensions, as SciPy does.

    Args:
        input: Real or complex. An integer or bool tensor counts as the default float.
        kernel: With as many dimensions as ``dim`` names, it lines up with those, in order.
            Otherwise it lines up with ``input`` from the right, and the rest broadcast.
        mode: Of n samples and k taps, ``"full"`` gives n + k - 1 results, ``"same"`` the n from
            index (k - 1) // 2, ``"causal"`` the first n, and ``"valid"`` the n - k + 1 whose
            windows lie inside the input.
        boundary: What lies outside the input: ``"zeros"``, ``"circular"``, ``"reflect"``,
            ``"symmetric"`` or ``"replicate"``.
        dim: The dimensions of ``input`` to slide along; by default its last ``kernel.dim()``.
    """
    check_tensor("input", input)
    check_tensor("kernel", kernel)
    return torch.ops.convkit._convolve_signal(input, kernel, *_settings(mode, boundary, dim), False)


def correlate(
    input: Tensor, kernel: Tensor, mode: str = "full", *, boundary: str = "zeros", dim: Dims = None
) -> Tensor:
    """Is :func:`convolve` with ``kernel`` flipped along ``dim``, and conjugated."""
    check_tensor("input", input)
    check_tensor("kernel", kernel)
    return torch.ops.convkit._convolve_signal(input, kernel, *_settings(mode, boundary, dim), True)


def _listed_dims(dim: Dims) -> Optional[List[int]]:
    if dim is None:
        return None
    elif isinstance(dim, int):
        return [dim]
    elif torch.jit.isinstance(dim, Tuple[int, int]):
        return [dim[0], dim[1]]
    else:
        return _listed_triple(dim)


def _scripted_convolve(
    input: Tensor, kernel: Tensor, mode: str = "full", boundary: str = "zeros", dim: Dims = None
) -> Tensor:
    dims = _listed_dims(dim)
    return torch.ops.convkit._convolve_signal(input, kernel, mode, boundary, dims, False)


def _scripted_correlate(
    input: Tensor, kernel: Tensor, mode: str = "full", boundary: str = "zeros", dim: Dims = None
) -> Tensor:
    dims = _listed_dims(dim)
    return torch.ops.convkit._convolve_signal(input, kernel, mode, boundary, dims, True)


# TorchScript refuses defaults of keyword-only arguments, so it compiles these twins instead.
convolve.__prepare_scriptable__ = lambda: _scripted_convolve  # type: ignore[attr-defined]
correlate.__prepare_scriptable__ = lambda: _scripted_correlate  # type: ignore[attr-defined]


class Filter(nn.Module):
    """A fixed :func:`convolve` of inputs of one ``shape``, with its exact adjoint.

    It keeps a copy of ``kernel`` as the buffer of that name, which gets no gradient.
    """

    kernel: Tensor

    def __init__(
        self,
        kernel: Tensor,
        shape: Sequence[int],
        mode: str = "same",
        *,
        boundary: str = "zeros",
        dim: Dims = None,
    ) -> None:
        super().__init__()
        check_tensor("kernel", kernel)
        if kernel.requires_grad:
            raise ValueError(
                "Filter: kernel is kept as a constant, but this one requires a gradient. "
                "Call convolve to learn it, or pass kernel.detach()"
            )
        self.shape = tuple(map(operator.index, sequence_of_ints("shape", shape)))
        if any(size < 0 for size in self.shape):
            raise ValueError(f"Filter: shape must hold no negative size, but got {shape!r}")
        self.mode, self.boundary, dims = _settings(mode, boundary, dim)
        self.dim = None if dims is None else tuple(map(operator.index, dims))
        torch.ops.convkit._check_storage(kernel, "Filter", "kernel")
        # Without data, this only judges the arguments.
        no_input = torch.empty(self.shape, device="meta")
        self._run(
            no_input, torch.empty(kernel.shape, dtype=kernel.dtype, device="meta"), adjoint=False
        )
        is_floating = kernel.is_floating_point() or kernel.is_complex()
        dtype = kernel.dtype if is_floating else torch.get_default_dtype()
        own = kernel.to(dtype, copy=True, memory_format=torch.contiguous_format)
        self.register_buffer("kernel", own)

    def forward(self, input: Tensor) -> Tensor:
        """Returns ``convolve(input, kernel, mode, boundary=boundary, dim=dim)``."""
        return self._run(input, self.kernel, adjoint=False)

    @torch.jit.export
    def adjoint(self, input: Tensor) -> Tensor:
        """Applies the conjugate transpose of this linear map to a tensor shaped like its result."""
        return self._run(input, self.kernel, adjoint=True)

    def _run(self, input: Tensor, kernel: Tensor, adjoint: bool) -> Tensor:
        if not is_scripting():
            check_tensor("input", input)
        return torch.ops.convkit._apply_filter(
            input, kernel, self.shape, self.mode, self.boundary, self.dim, adjoint
        )

    def extra_repr(self) -> str:
        return (
            f"kernel={tuple(self.kernel.shape)}, shape={self.shape}, mode={self.mode!r}, "
            f"boundary={self.boundary!r}, dim={self.dim}"
        )
