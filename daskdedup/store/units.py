"""What a unit leaves in its stage's folder: files, then a done-mark that lists them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from daskdedup.errors import DamageError
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.arrays import METADATA, StoredArray, whole
from daskdedup.store.folder import Folder

_MARKS = "done"

#: `files` maps a name to [checksum, pieces or None]; `metadata` maps a name to the JSON that it
#: holds; `facts` is what the unit reported.
Mark = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """Writes one unit's files, and remembers them for its mark."""

    folder: Folder
    unit: int
    files: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def file(self, name: str, buffers: Iterable[Any]) -> None:
        self.files[name] = chunks.write(self.folder, name, buffers), None

    def block(self, array: StoredArray, block: int, values: Array) -> None:
        self.file(array.chunk_name(block), array.encode(values))

    def array(self, name: str, values: Array) -> None:
        """A whole Zarr array of one chunk."""
        array = whole(self.folder, name, values.shape, values.dtype.name)
        self.metadata[f"{name}/{METADATA}"] = array.metadata()
        self.folder.write_json(f"{name}/{METADATA}", array.metadata())
        self.block(array, 0, values)

    def record(self, record: Mapping[str, Array]) -> None:
        """The unit's one record, for `read_record`."""
        self.file(_record_name(self.unit), chunks.encode(record))

    def pieces(self, records: Iterable[Mapping[str, Array]]) -> None:
        """The unit's one file of several records, for `read_pieces`."""
        name = _record_name(self.unit)
        self.files[name] = chunks.write_pieces(self.folder, name, map(chunks.encode, records))

    def finish(self, facts: Mapping[str, Any]) -> Mark:
        text = json.dumps({"files": self.files, "metadata": self.metadata, "facts": facts})
        chunks.write(self.folder, f"{_MARKS}/{self.unit}", [text.encode()])
        mark: Mark = json.loads(text)
        return mark


def _record_name(unit: int) -> str:
    return f"records/{unit}"


def read_record(folder: Folder, unit: int = 0) -> chunks.Record:
    return chunks.decode(chunks.read(folder, _record_name(unit)))


def read_pieces(
    folder: Folder, unit: int, count: int, wanted: Iterable[int]
) -> list[chunks.Record]:
    """Some of the `count` records in a unit's file."""
    return list(map(chunks.decode, chunks.read_pieces(folder, _record_name(unit), count, wanted)))


def marked(folder: Folder) -> set[int]:
    """The units that have a done-mark."""
    return {int(name) for name in (folder / _MARKS).names() if name.isdecimal()}


def check_metadata(folder: Folder, expected: Mapping[str, Any]) -> list[DamageError]:
    return [
        chunks.damaged(folder, name, "is missing or changed")
        for name, value in expected.items()
        if folder.read_json(name) != value
    ]


def check(folder: Folder, unit: int) -> tuple[Mark | None, list[DamageError]]:
    """Read everything that a unit wrote: its mark if all is whole, else what is damaged."""
    try:
        mark: Mark = json.loads(bytes(chunks.read(folder, f"{_MARKS}/{unit}")))
    except DamageError as error:
        return None, [error]
    faults = check_metadata(folder, mark["metadata"])
    for name, (checksum, pieces) in mark["files"].items():
        try:
            if pieces is None:
                chunks.read(folder, name, checksum=checksum)
            else:
                for _ in chunks.read_pieces(folder, name, pieces, range(pieces), checksum):
                    pass
        except DamageError as error:
            faults.append(error)
    return (None if faults else mark), faults
