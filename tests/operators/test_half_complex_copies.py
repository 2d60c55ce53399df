"""Which copies the half-complex operators make of a strided tensor."""

import pytest
import torch
from support import same_bits
from torch.profiler import ProfilerActivity, profile

from torch_convkit import half_complex_repack

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")


def test_a_transposed_tensor_is_copied_once_as_whole_complex_values(device):
    transposed = torch.view_as_complex(torch.randn(3, 6, 5, 2, device=device).half()).mT
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        result = half_complex_repack(transposed)
    copied = [event.input_shapes[0] for event in profiler.events() if event.name == "aten::copy_"]
    # A copy of the halves, which is several times slower, would have a further axis of two.
    assert copied == [list(transposed.shape)]
    assert same_bits(result, half_complex_repack(transposed.contiguous()))
