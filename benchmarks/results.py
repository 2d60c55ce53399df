"""What is known about one row in one dtype and memory format."""

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_convkit._timing import Timing

PeerTimings = dict[tuple[str, str], Timing]  # by peer and pass


@dataclass
class Result:
    name: str
    family: str
    dtype: str
    memory_format: str = "contiguous"
    image: tuple[int, ...] = ()
    kernel: tuple[int, ...] = ()
    plan: str = ""
    error: float | None = None
    floor_us: float | None = None
    ours: dict[str, Timing] = field(default_factory=dict)  # by pass
    peers: PeerTimings = field(default_factory=dict)
    kernel_times: dict[str, list[float]] = field(default_factory=dict)
    failure: str = ""

    def best_peer(self, pass_name: str) -> str | None:
        rivals = [peer for peer, timed_pass in self.peers if timed_pass == pass_name]
        return min(rivals, key=lambda peer: self.peers[peer, pass_name].microseconds, default=None)

    def speedup(self, pass_name: str) -> float | None:
        """A failed row has none, so that a wrong answer never counts as a fast one."""
        peer = self.best_peer(pass_name)
        if self.failure or peer is None or pass_name not in self.ours:
            return None
        return self.peers[peer, pass_name].microseconds / self.ours[pass_name].microseconds

    @contextlib.contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Notes the first exception in place of raising it, so that the other rows still run."""
        try:
            yield
        except Exception as error:
            headline = traceback.format_exception_only(error)[0].splitlines()[0]
            self.failure = self.failure or headline
