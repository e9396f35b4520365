"""Where the original records behind some vectors are, as a run and a store remember it."""

from msgspec import Struct


class Stamped(Struct, frozen=True):
    """A file as it was when it was read. Its stamp changes whenever its content does."""

    path: str
    stamp: str


class Records(Struct, frozen=True):
    """The files of a "table" with the columns that were embedded, or the root of "images"."""

    kind: str
    files: list[Stamped]
    root: str | None
    text: list[str]
