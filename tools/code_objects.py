"""Reads what each kernel needs from the AMD code objects that a HIP object file embeds."""

import re
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
BUNDLE_COUNT = struct.Struct("<Q")
BUNDLE_ENTRY = struct.Struct("<QQQ")  # offset, size, and the length of the name that follows


@dataclass(frozen=True)
class Kernel:
    symbol: str
    vector_registers: int
    scalar_registers: int
    scratch_bytes: int  # of one thread: spilled registers, and arrays that never were in any
    has_dynamic_stack: bool
    static_lds_bytes: int
    thread_bound: int


def _code_objects(data: bytes) -> Iterator[tuple[str, bytes]]:
    start = data.find(BUNDLE_MAGIC)
    if start < 0:
        return
    position = start + len(BUNDLE_MAGIC)
    (count,) = BUNDLE_COUNT.unpack_from(data, position)
    position += BUNDLE_COUNT.size
    for _ in range(count):
        offset, size, name_length = BUNDLE_ENTRY.unpack_from(data, position)
        position += BUNDLE_ENTRY.size + name_length
        name = data[position - name_length : position].decode()
        yield name.rpartition("--")[2], data[start + offset : start + offset + size]


def _kernel(entry: str) -> Kernel:
    fields = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", entry, re.MULTILINE))
    return Kernel(
        symbol=fields["name"],
        vector_registers=int(fields["vgpr_count"]),
        scalar_registers=int(fields["sgpr_count"]),
        scratch_bytes=int(fields["private_segment_fixed_size"]),
        has_dynamic_stack=fields.get("uses_dynamic_stack") == "true",
        static_lds_bytes=int(fields["group_segment_fixed_size"]),
        thread_bound=int(fields["max_flat_workgroup_size"]),
    )


def read_kernels(object_file: Path, target: str, readelf: str) -> list[Kernel]:
    code = dict(_code_objects(object_file.read_bytes())).get(target)
    if code is None:
        return []
    notes = subprocess.check_output([readelf, "--notes", "-"], input=code).decode()
    listing = notes.partition("amdhsa.kernels:")[2].partition("\namdhsa.")[0]
    return [_kernel(entry) for entry in listing.split("\n  - ")[1:]]
