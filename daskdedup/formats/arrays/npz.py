"""NumPy's .npz archives, compressed or not."""

import io
import zipfile
from dataclasses import replace

from daskdedup.formats import files
from daskdedup.formats.arrays import strided
from daskdedup.formats.arrays.npy import read_header
from daskdedup.formats.arrays.strided import Strided
from daskdedup.formats.parts import reading

# No deflated stream grows by more.
_MOST_INFLATION = 1032


def open_arrays(path: str) -> dict[str, Strided]:
    arrays = {}
    with (
        reading(path, ".npz file"),
        files.open_file(path) as file,
        zipfile.ZipFile(file) as archive,
    ):
        size = file.seek(0, io.SEEK_END)
        for entry in archive.infolist():
            if (key := entry.filename.removesuffix(".npy")) == entry.filename:
                continue
            stored = entry.compress_type == zipfile.ZIP_STORED
            start = strided.member_offset(file, entry)
            room = min(entry.compress_size, size - start) * (1 if stored else _MOST_INFLATION)
            with archive.open(entry) as member:
                array = read_header(member, path, f'{path}: "{key}"', min(entry.file_size, room))
            placed = replace(array, offset=array.offset + start)
            arrays[key] = placed if stored else replace(array, member=entry.filename)
    return arrays
