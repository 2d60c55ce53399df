"""The accuracy that the convolutions promise, and its measure."""

import math

import torch
from torch import Tensor

from ._switches import allows_tf32

TOLERANCES = {
    torch.float16: 1.5e-3,
    torch.bfloat16: 8e-3,
    torch.float32: 5e-6,
    torch.float64: 1e-13,
}
TF32_TOLERANCE = 1.5e-3


def tolerance(dtype: torch.dtype, device: torch.device, mixes_channels: bool) -> float:
    """The largest :func:`relative_error` allowed under PyTorch's current TF32 setting."""
    real = dtype.to_real()
    may_use_tf32 = device.type == "cuda" and mixes_channels and allows_tf32()
    return TF32_TOLERANCE if real == torch.float32 and may_use_tf32 else TOLERANCES[real]


def widened(values: Tensor) -> Tensor:
    """The same values in float64 or complex128."""
    return values.to(torch.promote_types(values.dtype, torch.float64))


def relative_error(
    result: Tensor, reference: Tensor, left: Tensor, right: Tensor, products: int
) -> float:
    """The L2 error of sums of `left` times `right`, which hold `products` terms in all.

    It is relative to the reference, or to what such sums come to without cancellation if that is
    more. It is NaN if the result holds one, so test it with ``error <= tolerance``.
    """
    if result.shape != reference.shape:
        raise ValueError(f"result has size {result.shape}, but reference has {reference.shape}")
    error = _norm(result.to(reference.device) - reference)
    scale = max(_norm(reference), _rms(left) * _rms(right) * math.sqrt(products))
    if error == 0:
        return 0.0
    return error / scale if scale else math.inf


def _norm(values: Tensor) -> float:
    values = widened(values.detach()).abs()
    # Squares of float64's largest and least values are out of range.
    largest = float(values.max()) if values.numel() else 0.0
    if not 0 < largest < math.inf:
        return largest
    return largest * float(torch.linalg.vector_norm(values / largest))


def _rms(values: Tensor) -> float:
    return _norm(values) / math.sqrt(max(values.numel(), 1))
