"""The samples and error inputs with which PyTorch tests its own convolutions."""

import pytest
import torch
from support import DTYPES, assert_accurate

import torch_convkit
from torch_convkit._trial import Operands, Trial, train

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

FUNCTIONS = {
    "conv1d": torch_convkit.fft_conv1d,
    "conv2d": torch_convkit.fft_conv2d,
    "conv3d": torch_convkit.fft_conv3d,
    "conv_transpose1d": torch_convkit.conv_transpose1d,
    "conv_transpose2d": torch_convkit.conv_transpose2d,
    "conv_transpose3d": torch_convkit.conv_transpose3d,
}


@pytest.fixture(scope="module")
def op_infos():
    """Imported here, as it takes seconds that other tests need not pay."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name.removeprefix("nn.functional."): info for info in op_db}


def test_samples_and_their_gradients(device, op_infos):
    torch.manual_seed(0)
    for name in FUNCTIONS:
        for dtype in DTYPES:
            samples = list(op_infos[name].sample_inputs("cpu", dtype))
            assert samples
            for sample in samples:
                weight, bias = sample.args
                transposed = "transpose" in name
                trial = Trial(
                    sample.input.shape, weight.shape, transposed=transposed, **sample.kwargs
                )
                operands = Operands(sample.input, weight, bias, trial.draw(dtype).grad_output)
                assert_accurate(trial, operands, train(trial.ours, operands.to(device)))


def test_error_inputs(device, op_infos):
    errors = [
        (function, error)
        for name, function in FUNCTIONS.items()
        if op_infos[name].error_inputs_func
        for error in op_infos[name].error_inputs(device)
    ]
    assert errors
    for function, error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type):
            function(sample.input, *sample.args, **sample.kwargs)
