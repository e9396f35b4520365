"""Where the original records behind some vectors are, as a run and a store remember it."""

from msgspec import Struct

#: In the order of the rows, each file's path and how many of them it gave.
FileRows = list[tuple[str, int]]


class Stamped(Struct, frozen=True, omit_defaults=True):
    """A file as it was when it was read. Its stamp changes whenever its content does.

    Its checksum changes only then. Remote files have none, nor have those of release 0.1.0.
    """

    path: str
    stamp: str
    checksum: str | None = None


class Media(Struct, frozen=True, omit_defaults=True):
    """Where the rows' "image" or "video" files are: in a table's `column`, or else in a folder."""

    kind: str
    column: str | None = None
    #: Where the column's relative paths start, if not in the folder of its table.
    base: str | None = None
    #: Whether a folder's rows are `every` image that Pillow can open, and not only torchvision's.
    every: bool = False


class Records(Struct, frozen=True, omit_defaults=True):
    """The files of a "table" with the columns that were embedded, or the root of "images".

    A "frame" has those columns too, but no files. Tars count as a table, and clips as images.
    """

    kind: str
    files: list[Stamped]
    root: str | None
    text: list[str]
    media: Media | None = None

    @property
    def content(self) -> Media | None:
        """Its images or clips, if it has any. Release 0.1.0 knew only folders of images."""
        return self.media or (Media("image") if self.kind == "images" else None)


class Way(Struct, frozen=True, omit_defaults=True):
    """How items were read for a model. The defaults are release 0.1.0's, which recorded none.

    `long` is "whole" or "head". `roles` are the turns of a chat that count: with an empty list all
    but the system's, and with None a chat is read as its JSON. Images are `upright` if they were
    turned by their EXIF tag, and a clip's vector is the mean of that many `frames`. `weights`
    is a hash of a named model's files, and `commit` is where the Hub had them.
    """

    long: str = "head"
    roles: tuple[str, ...] | None = None
    upright: bool = False
    frames: int | None = None
    weights: str | None = None
    commit: str | None = None
