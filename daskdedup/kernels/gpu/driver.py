"""What the NVIDIA driver says, asked through NVML, which neither starts CUDA nor minds a fork."""

import ctypes
import os
import sys
from functools import cache


def gpu_count() -> int:
    """How many GPUs this process may use. Honours CUDA_VISIBLE_DEVICES and starts no context."""
    return visible(os.environ.get("CUDA_VISIBLE_DEVICES"), _installed())


def visible(setting: str | None, installed: int) -> int:
    """Count as CUDA does: up to the first entry that names no device, and none if one repeats."""
    if setting is None or not installed:
        return installed
    seen: set[int | str] = set()
    for entry in map(str.strip, setting.split(",")):
        device = int(entry) if entry.isdecimal() else entry
        if device not in range(installed) and not entry.startswith(("GPU-", "MIG-")):
            break
        if device in seen:
            return 0
        seen.add(device)
        if entry.startswith("MIG-"):
            break  # A process sees one instance of a divided card.
    return min(len(seen), installed)


@cache
def _installed() -> int:
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return 0
    if nvml.nvmlInit_v2():
        return 0
    count = ctypes.c_uint(0)
    failed = nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    nvml.nvmlShutdown()
    return 0 if failed else count.value
