"""Where one call's device time goes, kernel by kernel."""

import re
from collections import defaultdict

import torch
from torch.profiler import ProfilerActivity, profile

from torch_convkit._timing import Call, flush_gpu_cache


def kernel_times(call: Call) -> dict[str, list[float]]:
    """The microseconds of each launch of each kernel, in the order of first launch."""
    flush_gpu_cache()
    torch.cuda.synchronize()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with profile(activities=activities, acc_events=True) as profiler:
        call()
        torch.cuda.synchronize()
    launches = [event for event in profiler.events() or [] if event.device_type.name != "CPU"]
    times = defaultdict(list)
    for launch in sorted(launches, key=lambda event: event.time_range.start):
        times[short_name(launch.name)].append(launch.time_range.elapsed_us())
    return dict(times)


def short_name(signature: str) -> str:
    """`void a::b::rows<(int)72, float>(a::Params)` becomes `rows<72, float>`."""
    namespace = r"(\w+|\(anonymous namespace\)|<unnamed>)::"
    unqualified = re.sub(namespace, "", signature.removeprefix("void "))
    without_casts = re.sub(r"\([\w ]+\)(?=-?\d)", "", unqualified)
    return without_casts.partition("(")[0].strip()
