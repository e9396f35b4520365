"""The user's files that an attempt reads.

A stage that reads a file has that file's stamp in its key. That is how the runner knows to file
the stage by the file's content, and to check afterwards that the file did not change meanwhile.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from daskdedup.formats import changes
from daskdedup.formats.records import Stamped
from daskdedup.store.manifest import fingerprint


@dataclass(frozen=True)
class Watched:
    #: By stamp.
    files: dict[str, Stamped] = field(default_factory=dict)
    #: The paths of those that are Zarr folders.
    zarr: set[str] = field(default_factory=set)

    def add(self, files: Iterable[Stamped], zarr: Iterable[str] = ()) -> None:
        self.files.update({file.stamp: file for file in files})
        self.zarr.update(zarr)

    def fingerprint(self, *key: Any) -> str:
        """A key's fingerprint, which only the paths and the contents of its files decide."""
        return fingerprint(*self._by_content(key))

    def _by_content(self, key: Any) -> Any:
        if isinstance(key, dict):
            return {name: self._by_content(value) for name, value in key.items()}
        if isinstance(key, list | tuple):
            return list(map(self._by_content, key))
        file = self.files.get(key) if isinstance(key, str) else None
        return [file.path, file.checksum] if file and file.checksum else key

    def named_in(self, key: Any) -> "Watched":
        """Only the files whose stamps a key holds."""
        return Watched({s: self.files[s] for s in _strings(key) if s in self.files}, self.zarr)

    def require_unchanged(self) -> None:
        changes.require_unchanged(list(self.files.values()), self.zarr)


def _strings(key: Any) -> Iterator[str]:
    if isinstance(key, str):
        yield key
    elif isinstance(key, dict | list | tuple):
        for value in key.values() if isinstance(key, dict) else key:
            yield from _strings(value)
