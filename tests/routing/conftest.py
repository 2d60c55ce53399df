import pytest

import torch_convkit
from torch_convkit import _C


@pytest.fixture(autouse=True)
def fresh_routing():
    _C.forget_decisions()
    yield
    torch_convkit.disable()
    _C.forget_decisions()
