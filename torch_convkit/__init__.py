"""Fast FFT and transposed convolutions for PyTorch. Importing this registers torch.ops.convkit."""

# The loader comes first: it checks the build before any compiled code runs.
from ._loader import library_path

# isort: split
from . import _flops, _late_rules  # noqa: F401 (they register themselves with PyTorch)
from ._convert import convert, revert
from ._decision_files import load_decisions, save_decisions
from ._functional import (
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fft_conv1d,
    fft_conv2d,
    fft_conv3d,
    half_complex_pack,
    half_complex_repack,
    half_complex_unpack,
)
from ._layers import (
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    FFTConv1d,
    FFTConv2d,
    FFTConv3d,
    HalfComplexRepack,
)
from ._planning import (
    DeviceInfo,
    Plan,
    Tile,
    conv_transpose2d_output_size,
    device_info,
    explain,
    fft_tile,
    get_workspace_limit,
    set_workspace_limit,
)
from ._richardson_lucy import richardson_lucy
from ._routing import Decision, decisions, disable, enable, enabled
from ._signals import Filter, convolve, correlate

__all__ = [
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Decision",
    "DeviceInfo",
    "FFTConv1d",
    "FFTConv2d",
    "FFTConv3d",
    "Filter",
    "HalfComplexRepack",
    "Plan",
    "Tile",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose2d_output_size",
    "conv_transpose3d",
    "convert",
    "convolve",
    "correlate",
    "decisions",
    "device_info",
    "disable",
    "enable",
    "enabled",
    "explain",
    "fft_conv1d",
    "fft_conv2d",
    "fft_conv3d",
    "fft_tile",
    "get_workspace_limit",
    "half_complex_pack",
    "half_complex_repack",
    "half_complex_unpack",
    "library_path",
    "load_decisions",
    "revert",
    "richardson_lucy",
    "save_decisions",
    "set_workspace_limit",
]
