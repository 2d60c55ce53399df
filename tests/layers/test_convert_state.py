"""The example run of convert leaves a streaming model, and the example, as they were."""

import contextlib
import copy
import queue
import weakref
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.distributed as dist
from layer_cases import assert_close
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.utils.rnn import pack_sequence

from torch_convkit import FFTConv1d, _convert, convert

BLOCK = (1, 2, 8)

pytestmark = pytest.mark.filterwarnings("ignore:convert swapped no layer")


@pytest.fixture(autouse=True)
def ours_always_wins(monkeypatch):
    monkeypatch.setattr(_convert, "time_both_ways", lambda call: (2.0, 1.0))


class Stream(nn.Module):
    """Filters each block with the one before it, which `swap(self, block)` returns and replaces."""

    def __init__(self, state, swap):
        super().__init__()
        self.before = nn.Conv1d(2, 2, 1)
        self.filter = nn.Conv1d(2, 2, BLOCK[-1] + 1)
        self.state, self.swap = state, swap

    def forward(self, block, fail=False):
        block = self.before(block)
        output = self.filter(torch.cat([self.swap(self, block.detach()), block], -1))
        if fail:
            raise KeyError("the model's own error")
        return output


class Pair(NamedTuple):
    history: Tensor
    rate: int = 16000


class Cache:
    def __init__(self, history):
        self.history = history


@dataclass(slots=True, frozen=True)
class Slotted:
    history: Tensor


def overwrite(history, block):
    previous = history.clone()
    history.copy_(block)
    return previous


def in_place(find=lambda state: state):
    return lambda model, block: overwrite(find(model.state), block)


def rebind_data(model, block):
    previous, model.state.data = model.state.data, block
    return previous


def rebind_parameter(model, block):
    previous, model.state = model.state, frozen(block)
    return previous


def rebind_in_object(model, block):
    previous, model.state.history = model.state.history, block
    return previous


def grow(model, block):
    previous = model.state.sum(0)
    model.state.resize_(len(model.state) + 1, *BLOCK)[-1] = block
    return previous


def concatenate_data(model, block):
    previous = model.state.sum(0)
    model.state.data = torch.cat([model.state, block[None]])
    return previous


def free(model, block):
    storage = model.state.untyped_storage()
    previous = model.state.clone() if storage.nbytes() else block
    storage.resize_(0)
    return previous


def append(model, block):
    previous = sum(model.state)
    model.state.append(block)
    return previous


def add_key(model, block):
    previous = sum(model.state.values())
    model.state[len(model.state)] = block
    return previous


def add_to_set(model, block):
    model.state.add(len(model.state))
    return block * len(model.state)


def draw_noise(model, block):
    return torch.randn(BLOCK, generator=model.state).to(block.device)


def in_array(find=lambda state: state):
    def swap(model, block):
        return overwrite(torch.from_numpy(find(model.state)), block).to(block.device)

    return swap


def mask_negatives(model, block):
    previous = torch.from_numpy(model.state.filled(0)).to(block.device)
    model.state[...] = np.ma.masked_less(block.cpu().numpy(), 0)
    return previous


def rebind_element(model, block):
    previous, model.state[0] = model.state[0], block
    return previous


def grow_element(model, block):
    return grow(SimpleNamespace(state=model.state[()]), block)


class OwnArray(np.ndarray):
    pass


def with_attribute(history):
    array = np.zeros(1).view(OwnArray)
    array.history = history
    return array


def object_array(value, shape=(1,), writeable=True):
    array = np.empty(shape, object)
    array.fill(value)
    array.flags.writeable = writeable
    return array


def object_records(history):
    records = np.zeros(1, [("rate", int), ("channel", [("history", object)])])
    records["channel"]["history"][0] = history
    return records


def frozen(values):
    return nn.Parameter(values, requires_grad=False)


def cyclic(history):
    state = [history]
    state.append((state,))
    return state


# For each way to keep history: what makes the state from a first block, and what updates it.
STREAMS = {
    "attribute": (lambda h: h, in_place()),
    "buffer": (nn.Buffer, in_place()),
    "frozen_parameter": (frozen, in_place()),
    "trained_parameter": (nn.Parameter, in_place(lambda state: state.data)),
    "data_rebound": (frozen, rebind_data),
    "trained_data_rebound": (nn.Parameter, rebind_data),
    "parameter_rebound": (frozen, rebind_parameter),
    "empty_at_first": (lambda h: frozen(h.new_empty(0, *BLOCK)), concatenate_data),
    "freed": (lambda h: h, free),
    "resized": (lambda h: h[None].clone(), grow),
    "strided": (lambda h: h.repeat(1, 1, 3)[..., 1::3], in_place()),
    "expanded": (lambda h: h.expand(3, *BLOCK), in_place(lambda state: state[0])),
    "nested": (lambda h: {"a": [(deque([h]),)]}, in_place(lambda state: state["a"][0][0][0])),
    "cyclic": (cyclic, in_place(lambda state: state[0])),
    "named_tuple": (Pair, in_place(lambda state: state.history)),
    "slots": (Slotted, in_place(lambda state: state.history)),
    "namespace": (lambda h: SimpleNamespace(history=h), rebind_in_object),
    "object": (Cache, rebind_in_object),
    "unregistered_module": (lambda h: [Stream(h, None)], in_place(lambda state: state[0].state)),
    "list_appended": (lambda h: [h], append),
    "full_deque": (lambda h: deque([h], maxlen=1), append),
    "ordered_dict": (lambda h: OrderedDict({0: h}), add_key),
    "default_dict": (lambda h: defaultdict(int, {0: h}), add_key),
    "set": (lambda h: set(), add_to_set),
    "generator": (lambda h: torch.Generator().manual_seed(0), draw_noise),
    "numpy": (lambda h: h.cpu().numpy(), in_array()),
    "own_array": (lambda h: h.cpu().numpy().view(OwnArray), in_array()),
    "array_attribute": (with_attribute, rebind_in_object),
    "record_array": (
        lambda h: np.rec.fromarrays([h.cpu().numpy()], names="history"),
        in_array(lambda state: state.history),
    ),
    "masked_array": (lambda h: np.ma.masked_less(h.cpu().numpy(), 0), mask_negatives),
    "object_array": (object_array, in_place(lambda state: state[0])),
    "object_array_rebound": (object_array, rebind_element),
    "object_array_resized": (lambda h: object_array(h[None].clone(), shape=()), grow_element),
    "read_only_object_array": (
        lambda h: object_array(h, writeable=False),
        in_place(lambda state: state[0]),
    ),
    "nested_object_array": (
        lambda h: object_array(([h],)),
        in_place(lambda state: state[0][0][0]),
    ),
    "object_records": (object_records, in_place(lambda state: state["channel"]["history"][0])),
}


def stream(name, device="cpu"):
    torch.manual_seed(0)
    make_state, swap = STREAMS[name]
    return Stream(make_state(torch.randn(BLOCK, device=device)), swap).to(device)


def assert_streams_alike(model, twin, device="cpu"):
    for block in torch.randn(2, *BLOCK, device=device):
        assert_close(model(block), twin(block))


@pytest.mark.parametrize("fail", [False, True], ids=["returns", "raises"])
@pytest.mark.parametrize("name", STREAMS)
def test_the_example_is_not_in_the_history(name, fail, device):
    model, twin = stream(name, device), stream(name, device)
    state = model.state
    with pytest.raises(KeyError, match="own error") if fail else contextlib.nullcontext():
        convert(model, (torch.randn(BLOCK, device=device), fail))
    assert isinstance(model.filter, FFTConv1d) != fail
    assert model.state is state
    assert_streams_alike(model, twin, device)


@pytest.mark.parametrize("name", ["attribute", "frozen_parameter", "nested"])
@pytest.mark.parametrize("made_in_inference_mode", [False, True])
def test_in_inference_mode(name, made_in_inference_mode):
    with torch.inference_mode(made_in_inference_mode):
        model, twin = stream(name), stream(name)
    with torch.inference_mode():
        convert(model, (torch.randn(BLOCK),))
        assert_streams_alike(model, twin)


def test_tensors_that_share_memory_do_so_during_the_run_and_after(device):
    def swap(model, block):
        window, newest, same = model.state
        newest.copy_(block)
        assert same is window
        assert torch.equal(window[1], block)
        return window[0]

    window = torch.zeros(2, *BLOCK, device=device)
    model = Stream((window, window[1], window), swap).to(device)
    convert(model, (torch.randn(BLOCK, device=device),))
    assert not window.any()
    model(torch.randn(BLOCK, device=device))
    assert window[1].all()


@pytest.mark.parametrize("history_needs_gradient", [False, True])
def test_a_history_keeps_its_place_in_a_pending_graph(history_needs_gradient):
    class Recurrent(nn.Conv1d):
        def forward(self, block):
            return self.history.copy_(super().forward(block))

    model = Recurrent(2, 2, 1)
    source = torch.randn(BLOCK, requires_grad=history_needs_gradient)
    history = model.history = source.clone()
    scale, node = torch.ones(BLOCK, requires_grad=True), history.grad_fn
    pending = (scale * history).sum()
    convert(model, (torch.randn(BLOCK),))
    assert (history.requires_grad, history.grad_fn) == (history_needs_gradient, node)
    pending.backward()
    assert torch.equal(scale.grad, source)


@pytest.mark.parametrize("by_keyword", [False, True])
def test_the_example_is_as_it_was(by_keyword, device):
    class Consuming(nn.Module):
        def forward(self, block, cache, blocks):
            cache.history = cache.history.zero_() + block.relu_()
            blocks.pop().squeeze_(0)

    values = torch.randn(3, *BLOCK, device=device)
    before, (block, history, queued) = values.clone(), values
    cache, blocks = Cache(history), [queued]
    if by_keyword:
        convert(Consuming(), example_kwargs={"block": block, "cache": cache, "blocks": blocks})
    else:
        convert(Consuming(), (block, cache, blocks))
    assert torch.equal(values, before)
    assert cache.history is history
    assert [each.shape for each in blocks] == [BLOCK]


def test_an_example_that_needs_a_gradient_is_timed_with_it(monkeypatch):
    calls = []
    monkeypatch.setattr(_convert, "time_both_ways", lambda call: calls.append(call) or (2.0, 1.0))
    example = torch.randn(BLOCK, requires_grad=True).clone()
    convert(nn.Sequential(nn.ReLU(inplace=True), nn.Conv1d(2, 2, 3)), (example,))
    assert [call.input.needs_gradient for call in calls] == [True]


@torch.jit.script
class Total:
    def __init__(self, values: Tensor):
        self.values = values


class Delay(nn.Module):
    blocks: list[Tensor]

    def __init__(self):
        super().__init__()
        self.total, self.last = torch.zeros(BLOCK), torch.zeros(BLOCK)
        self.blocks, self.count, self.boxed = [], 0, Total(torch.zeros(BLOCK))

    def forward(self, block):
        previous, self.last = self.last, block
        self.blocks.append(block)
        self.count += 1
        totals = self.total.add_(block) + self.boxed.values.add_(block)
        return previous + totals + len(self.blocks) * self.count


@pytest.mark.parametrize("loaded", [False, True])
def test_a_scripted_part_keeps_its_history(loaded, tmp_path):
    twin = nn.Sequential(nn.Sequential(Delay()), nn.Conv1d(2, 2, 3))
    model = copy.deepcopy(twin)
    model[0] = torch.jit.script(model[0])
    if loaded:
        model[0].save(tmp_path / "delay.pt")
        model[0] = torch.jit.load(tmp_path / "delay.pt")
    convert(model, (torch.randn(BLOCK),))
    assert_streams_alike(model, twin)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_unusual_state_does_not_hinder(tmp_path):
    np.save(tmp_path / "table.npy", np.arange(4.0))
    model = nn.Conv1d(2, 2, 3)
    model.state = state = [
        torch.from_numpy(np.load(tmp_path / "table.npy", mmap_mode="r")),
        np.broadcast_to(0.0, 3),
        torch.eye(2).to_sparse(),
        torch.ones(1, requires_grad=True).clone().expand(3),
        torch.ones(2, device="meta"),
        torch.ones(2, dtype=torch.complex64).conj(),
        torch.ones(0, 3),
        torch.tensor(torch.nan),
        torch.ones(2).max(0),
        torch.Size([2]),
        pack_sequence([torch.ones(2)]),
        weakref.proxy(Cache(None)),
        Cache,
        np,
    ]
    before = list(map(id, state))
    assert isinstance(convert(model, (torch.randn(BLOCK),)), FFTConv1d)
    assert list(map(id, model.state)) == before


@pytest.mark.parametrize("kind", [queue.Queue, type("OwnQueue", (queue.Queue,), {})])
def test_a_queue_that_other_threads_may_use_is_not_wound_back(kind):
    model = Stream(kind(), lambda model, block: model.state.put("ran") or block)
    convert(model, (torch.randn(BLOCK),))
    assert model.state.get_nowait() == "ran"


def test_an_array_on_a_file_is_not_wound_back(tmp_path):
    log = np.memmap(tmp_path / "log", np.float32, "w+", shape=BLOCK)
    convert(Stream(log, in_array()), (torch.randn(BLOCK),))
    assert log.any()


@pytest.mark.skipif(not dist.is_available(), reason="PyTorch was built without distributed")
def test_a_sharded_model_trains_on():
    model, twin, block = stream("attribute"), stream("attribute"), torch.randn(BLOCK)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (1,)))
        convert(model, (torch.randn(BLOCK),))
        for each in (model, twin):
            each(block).sum().backward()
        assert_close(model.filter.weight.grad.full_tensor(), twin.filter.weight.grad)
    finally:
        dist.destroy_process_group()
