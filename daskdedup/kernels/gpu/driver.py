"""What the NVIDIA driver says, asked through NVML, which neither starts CUDA nor minds a fork."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

#: The UUID of each card, in the driver's order, with those of its MIG slices if it is divided.
Installed = Mapping[str, Sequence[str]]

_UUID_BYTES = 96


def gpus() -> list[str]:
    """The cards and MIG slices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    return visible(os.environ.get("CUDA_VISIBLE_DEVICES"), _installed())


def gpu_count() -> int:
    return len(gpus())


def visible(setting: str | None, installed: Installed) -> list[str]:
    """Read as CUDA does: up to the first entry that names no device, and none if one repeats.

    A divided card stands for its slices.
    """
    cards, found = list(installed), list[str]()
    for entry in cards if setting is None else map(str.strip, setting.split(",")):
        if entry.isdecimal() and int(entry) < len(cards):
            names = installed[cards[int(entry)]] or [str(int(entry))]
        elif entry.startswith(("GPU-", "MIG-")) and cards:
            slices = (installed[card] for card in cards if card.startswith(entry))
            names = next(slices, ()) or [entry]
        else:
            break
        if set(names) & set(found):
            return []
        found += names
    return found


@cache
def _installed() -> Installed:
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return {}
    if nvml.nvmlInit_v2():
        return {}

    def uuid(device: Any) -> str:
        text = ctypes.create_string_buffer(_UUID_BYTES)
        nvml.nvmlDeviceGetUUID(device, text, _UUID_BYTES)
        return text.value.decode()

    slices = nvml.nvmlDeviceGetMaxMigDeviceCount, nvml.nvmlDeviceGetMigDeviceHandleByIndex
    cards = _devices(nvml.nvmlDeviceGetCount_v2, nvml.nvmlDeviceGetHandleByIndex_v2)
    found = {uuid(card): [uuid(one) for one in _devices(*slices, card)] for card in cards}
    nvml.nvmlShutdown()
    return found


def _devices(count: Callable[..., int], handle: Callable[..., int], *parent: Any) -> Iterator[Any]:
    """NVML counts places, and fails for one that is empty or that this process may not use."""
    places = ctypes.c_uint(0)
    count(*parent, ctypes.byref(places))
    for index in range(places.value):
        device = ctypes.c_void_p()
        if not handle(*parent, index, ctypes.byref(device)):
            yield device
