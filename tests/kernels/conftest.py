import functools
import math

import pytest
import torch

import torch_convkit
from torch_convkit._trial import Operands

ADDRESS_SPACE = 2**36
INSTRUCTION_SETS = ("portable", "avx2", "avx512")


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    monkeypatch.delenv("CONVKIT_CPU_ISA", raising=False)
    best = torch_convkit.device_info("cpu").name
    if INSTRUCTION_SETS.index(request.param) > INSTRUCTION_SETS.index(best):
        pytest.skip(f"this processor has only {best}")
    monkeypatch.setenv("CONVKIT_CPU_ISA", request.param)
    assert torch_convkit.device_info("cpu").name == request.param


@pytest.fixture(scope="session")
def calls_of(tmp_path_factory):
    """Plans for tensors of any size, which lie in a file that is never written."""
    path = str(tmp_path_factory.mktemp("huge") / "nothing")
    nothing = torch.from_file(path, shared=True, size=ADDRESS_SPACE, dtype=torch.uint8)

    @functools.cache
    def calls(trial, dtype, layout="contiguous"):
        def placed(shape):
            values = nothing.view(dtype)[: math.prod(shape)]
            if layout == "channels_last":
                return values.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
            return values.view(shape)

        shapes = (trial.input_shape, trial.weight_shape, trial.output_shape)
        input, weight, output = map(placed, shapes)
        return trial.calls(Operands(input, weight, None, output))

    return calls
