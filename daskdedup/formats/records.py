"""Where the original records behind some vectors are, as a run and a store remember it."""

from msgspec import Struct


class Stamped(Struct, frozen=True):
    """A file as it was when it was read. Its stamp changes whenever its content does."""

    path: str
    stamp: str


class Records(Struct, frozen=True):
    """The files of a "table" with the columns that were embedded, or the root of "images".

    A "frame" has those columns too, but no files.
    """

    kind: str
    files: list[Stamped]
    root: str | None
    text: list[str]


class Way(Struct, frozen=True):
    """How texts were read for a model. The defaults are release 0.1.0's, which recorded none.

    `long` is "whole" or "head". `roles` are the turns of a chat that count: with an empty list all
    but the system's, and with None a chat is read as its JSON.
    """

    long: str = "head"
    roles: tuple[str, ...] | None = None
