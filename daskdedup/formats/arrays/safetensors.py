"""Safetensors files: a length, a header in JSON, then the values."""

import io
import json

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.arrays import strided
from daskdedup.formats.arrays.strided import BFLOAT16, Strided
from daskdedup.formats.parts import reading

_TYPES = {
    "BF16": BFLOAT16,
    "BOOL": "|b1",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
# The format's own limit.
_LONGEST_HEADER = 100_000_000


def open_arrays(path: str) -> dict[str, Strided]:
    with reading(path, "safetensors file"), files.open_file(path) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LONGEST_HEADER):
            raise ValueError(f"it claims a header of {length:,} bytes, and has {size:,} in all")
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        arrays = {}
        for key, entry in header.items():
            name, shape = f'{path}: "{key}"', tuple(entry["shape"])
            if entry["dtype"] not in _TYPES:
                raise InputError(f"{name} holds {entry['dtype']}: save one of {', '.join(_TYPES)}")
            start, stop = (8 + length + int(offset) for offset in entry["data_offsets"])
            descr, strides = _TYPES[entry["dtype"]], strided.row_major(shape)
            array = Strided(path, name, shape, descr, strides, start)
            arrays[key] = strided.within(array, max(start, 8 + length), min(stop, size))
            if array.end != stop:
                raise ValueError(f'"{key}" has {stop - start:,} bytes for the shape {shape}')
    return arrays
