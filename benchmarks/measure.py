"""Checks and times one convolution, ours and the peers'."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

import torch_convkit
from torch_convkit._timing import settle, time_call
from torch_convkit._trial import PASSES, train

from .accuracy import check
from .floor import floor_us
from .kernel_times import kernel_times
from .peers import PEER_NAMES, peers_for
from .results import PeerTimings, Result
from .slow_peers import is_too_slow
from .workloads import Workload


@dataclass(frozen=True)
class Settings:
    device: torch.device
    passes: Sequence[str] = tuple(PASSES)
    peers: Sequence[str] = PEER_NAMES
    recorded_peers: dict[tuple[str, str], PeerTimings] | None = None  # by row and dtype
    profile_kernels: bool = False

    def recorded_for(self, row: str, dtype: str) -> PeerTimings | None:
        """The recorded times of the chosen peers; None if the peers are to be run."""
        if self.recorded_peers is None:
            return None
        recorded = self.recorded_peers.get((row, dtype), {})
        return {
            (peer, pass_name): timing
            for (peer, pass_name), timing in recorded.items()
            if peer in self.peers
        }


def measure(
    workload: Workload, dtype: str, memory_formats: Sequence[str], settings: Settings
) -> Iterator[Result]:
    trial = workload.trial
    peers = None  # Timed once, for all of our memory formats.
    for memory_format in memory_formats:
        result = Result(
            workload.name, workload.family, dtype, memory_format, trial.image, trial.kernel
        )
        with result.recording_failure():
            _measure_ours(result, workload, settings)
            if peers is None:
                peers = _peer_timings(workload, dtype, settings)
            result.peers = peers
        yield result


def _measure_ours(result: Result, workload: Workload, settings: Settings) -> None:
    trial = workload.trial
    operands = workload.draw(result.dtype, settings.device, result.memory_format)

    plan = torch_convkit.explain(trial.ours, *operands.arguments)
    tile = f" {plan.tile.height}x{plan.tile.width}" if plan.tile else ""
    result.plan = f"{plan.algorithm}{tile} /{plan.launches}"
    result.floor_us = floor_us(trial, result.dtype, settings.device)
    with result.recording_failure():  # The time of a wrong kernel still helps whoever mends it.
        result.error = check(trial.ours, trial, operands)
    settle(settings.device)
    for pass_name in settings.passes:
        call = functools.partial(PASSES[pass_name], trial.ours, operands)
        result.ours[pass_name] = time_call(call, settings.device)
    if settings.profile_kernels:
        result.kernel_times = kernel_times(functools.partial(train, trial.ours, operands))


def _peer_timings(workload: Workload, dtype: str, settings: Settings) -> PeerTimings:
    recorded = settings.recorded_for(workload.name, dtype)
    return _time_peers(workload, dtype, settings) if recorded is None else recorded


def _time_peers(workload: Workload, dtype: str, settings: Settings) -> PeerTimings:
    device = settings.device
    timings = {}
    for peer in peers_for(workload, device):
        if peer.name not in settings.peers:
            continue
        operands = workload.draw(dtype, device, peer.memory_format)
        for pass_name in settings.passes:
            if pass_name == "train" and not peer.has_backward:
                continue
            if device.type == "cpu" and is_too_slow(peer, workload, dtype, pass_name):
                continue
            calls = [functools.partial(PASSES[pass_name], way, operands) for way in peer.variants]
            timings[peer.name, pass_name] = min(
                (time_call(call, device) for call in calls), key=lambda timing: timing.microseconds
            )
    return timings
