import enum
from collections.abc import Callable

BACKEND: str
BOUNDED_TILE_SIDES: list[int]
CHIP_TILE_SIDES: list[int]
CPU_INDEX: int
MAX_DECISIONS: int
MAX_EXTENT: int
MAX_LAUNCHES_PER_CHUNK: int
MAX_WORKGROUP_SIZE: int
STORED_TILE_SIDES: list[int]
TRANSPOSE_PADDING: int
WORKSPACE_ALIGNMENT: int

class Tile:
    height: int
    width: int
    bins: int
    def __init__(self, height: int, width: int, /) -> None: ...

class DeviceLimits:
    backend: str
    name: str
    is_gpu: bool
    processors: int
    wavefront_size: int
    max_workgroup_size: int
    shared_bytes: int
    shared_bytes_per_processor: int
    matrix_cores_16bit: bool
    matrix_cores_tf32: bool
    matrix_cores_float32: bool
    async_copies: bool
    matrix_cores_depth_rows: bool
    early_launches: bool

class Role(enum.Enum):
    OUTPUT = ...
    INPUT = ...
    WEIGHT = ...

class Problem:
    role: Role

class Traits:
    algorithm: str
    variant: str
    is_spectral: bool
    takes_volumes: bool
    def follows_boundary(self, role: Role, is_circular: bool, /) -> bool: ...

class Plan:
    algorithm: str
    variant: str
    choices: dict[str, int]
    launches: int
    workspace_bytes: int
    seconds: float

class Forced:
    algorithm: str
    variant: str
    choices: dict[str, int]
    def __init__(self, algorithm: str, variant: str, choices: dict[str, int], /) -> None: ...

class CostTable:
    def __init__(self, changes: dict[str, float], /) -> None: ...
    @staticmethod
    def of_device(name: str, /) -> CostTable: ...
    def by_name(self) -> dict[str, float]: ...

class PlanOptions:
    workspace_limit: int
    allow_tf32: bool
    allow_matrix_cores: bool

class RecordedCall:
    problem: Problem | None
    device_index: int
    runs: int
    other_launches: int
    allows_tf32: bool

class Decision:
    signature: list[int]
    device: str
    call: str
    role: Role
    ours: bool
    reason: str
    count: int
    our_seconds: float | None
    torch_seconds: float | None
    plan: Forced | None
    def __init__(
        self,
        signature: list[int],
        device: str,
        call: str,
        ours: bool,
        reason: str,
        count: int,
        our_seconds: float | None,
        torch_seconds: float | None,
        plan: Forced | None,
        /,
    ) -> None: ...

def algorithms_of(is_gpu: bool, /) -> list[Traits]: ...
def best_plans(
    problem: Problem,
    limits: DeviceLimits,
    options: PlanOptions,
    only: Forced,
    costs: CostTable | None,
    count: int,
    /,
) -> list[Plan]: ...
def cached_plan(problem: Problem, device_index: int, allows_tf32: bool, /) -> Plan: ...
def decisions() -> list[Decision]: ...
def default_tile(height: int, width: int, /) -> Tile: ...
def device_limits(index: int, /) -> DeviceLimits: ...
def force_plans(by_role: dict[Role, Forced], /) -> None: ...
def forget_decisions() -> None: ...
def handicap(problem: Problem, traits: Traits, /) -> float: ...
def load_decisions(decisions: list[Decision], /) -> None: ...
def plan_options(device_index: int, /) -> PlanOptions: ...
def record_call(body: Callable[[], object], /) -> RecordedCall | None: ...
def routing() -> str: ...
def set_workspace_limit(nbytes: int, /) -> None: ...
def drop_orphaned_spectra() -> None: ...
def split_2d(threads: int, m: int, n: int, /) -> tuple[int, int]: ...
def transposed_output_size(
    input: int, kernel: int, stride: int, padding: int, output_padding: int, dilation: int, /
) -> int: ...
