"""The facts of some devices, so that their plans can be checked on any machine."""

from torch_convkit import _C

KIB = 2**10


def limits_of(name, **facts):
    limits = _C.DeviceLimits()
    for fact, value in (facts | {"name": name}).items():
        setattr(limits, fact, value)
    return limits


def gpu(name, processors, wavefront_size, shared_kib, processor_kib, *features):
    return limits_of(
        name,
        is_gpu=True,
        processors=processors,
        wavefront_size=wavefront_size,
        max_workgroup_size=_C.MAX_WORKGROUP_SIZE,
        shared_bytes=shared_kib * KIB,
        shared_bytes_per_processor=processor_kib * KIB,
        **dict.fromkeys(features, True),
    )


AMPERE_FEATURES = ("matrix_cores_16bit", "matrix_cores_tf32", "async_copies")
HOPPER_FEATURES = (*AMPERE_FEATURES, "matrix_cores_depth_rows", "early_launches")
H100 = gpu("NVIDIA H100 80GB HBM3", 132, 32, 227, 228, *HOPPER_FEATURES)
KNOWN_DEVICES = {
    "h100": H100,
    "t4": gpu("Tesla T4", 40, 32, 64, 64),
    "mi300x": gpu("MI300X", 304, 64, 64, 64, "matrix_cores_16bit", "matrix_cores_float32"),
    "avx2": limits_of("avx2", processors=2, wavefront_size=8),
    "avx512": limits_of("avx512", processors=16, wavefront_size=16),
}
