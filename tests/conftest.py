"""Fixtures for all tests. `-m gpu` selects the tests that need a GPU."""

import os
from unittest import mock

import pytest
import torch

pytest.register_assert_rewrite("support")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")
    # Thread pools that each spin on every core slow all the workers down.
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session", autouse=True)
def backend_flags_stay_writable():
    """Importing PyTorch's own test helpers would freeze them for every later test."""
    with mock.patch("torch.backends.disable_global_flags"):
        yield


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
