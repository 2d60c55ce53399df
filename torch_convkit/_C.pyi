from collections.abc import Callable

ALGORITHMS: list[str]
BACKEND: str
CHIP_TILE_SIDES: list[int]
CPU_INDEX: int
MAX_EXTENT: int
MAX_LAUNCHES_PER_CHUNK: int
MAX_WORKGROUP_SIZE: int
TRANSPOSE_PADDING: int
WORKSPACE_ALIGNMENT: int

class Tile:
    height: int
    width: int
    bins: int

class Plan:
    algorithm: str
    variant: str
    tile: Tile
    wound: Tile
    launches: int
    workspace_bytes: int
    seconds: float
    slots: int
    splits: int
    gemm_columns: int
    matrix_cores: bool
    folds: int

class DeviceLimits:
    backend: str
    name: str
    processors: int
    wavefront_size: int
    max_workgroup_size: int
    shared_bytes: int
    matrix_cores: bool

def default_tile(height: int, width: int, /) -> Tile: ...
def device_limits(index: int, /) -> DeviceLimits: ...
def force_plan(
    algorithm: str | None = None,
    variant: str | None = None,
    tile: tuple[int, int] = (0, 0),
    gemm_columns: int = 0,
    slots: int = 0,
    splits: int = 0,
    folds: int = -1,
) -> None: ...
def get_workspace_limit() -> int: ...
def plan_only(body: Callable[[], object], /) -> Plan | None: ...
def set_workspace_limit(nbytes: int, /) -> None: ...
def split_2d(threads: int, m: int, n: int, /) -> tuple[int, int]: ...
def transposed_output_size(
    input: int, kernel: int, stride: int, padding: int, output_padding: int, dilation: int, /
) -> int: ...
