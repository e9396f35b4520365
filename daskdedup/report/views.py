"""Rows and pairs as the page shows them, within a size that can be mailed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from daskdedup.formats.files import each
from daskdedup.formats.media.encoded import Encoded
from daskdedup.report.differences import Runs, marked
from daskdedup.report.items import Item
from daskdedup.report.thumbnails import Missing, thumbnail

#: The bytes of the page that all texts and images share.
ROOM = 8_000_000
_MOST_CHARACTERS, _MOST_ID_CHARACTERS = 480, 120
_IMAGE_BYTES = 6000


@dataclass(frozen=True)
class View:
    """A row as it is shown. `same` says that its texts equal those of the row beside it."""

    row: int
    name: str
    cells: dict[str, Runs]
    image: str | Missing | None
    same: bool


@dataclass(frozen=True)
class Viewer:
    """Makes the views of rows. Each text and image gets the share `scale` of its usual room."""

    thumbnails: Mapping[Encoded | Missing | None, str | Missing]
    scale: float

    @classmethod
    def of(cls, items: list[Item], scale: float) -> "Viewer":
        paths = list({item.image for item in items if item.image})
        made = each(partial(thumbnail, room=int(_IMAGE_BYTES * scale)), paths)
        return cls(dict(zip(paths, made, strict=True)), scale)

    def pair(self, left: Item, right: Item) -> tuple[View, View]:
        """Both rows, with the words marked in which they differ."""
        room = max(8, int(_MOST_CHARACTERS * self.scale / max(1, len(left.cells) / 2)))
        lefts, rights = dict[str, Runs](), dict[str, Runs]()
        # Two datasets may name the one text differently.
        for name, other in zip(left.cells, right.cells or left.cells, strict=False):
            own = left.cells[name]
            lefts[name], runs = marked(own, right.cells.get(other, own), room)
            rights |= {other: runs} if right.cells else {}
        same = bool(left.cells) and list(left.cells.values()) == list(right.cells.values())
        return self._view(left, lefts, same), self._view(right, rights, same)

    def name(self, item: Item) -> str:
        """A row's id, less the middle of a long one; or else its number."""
        name, half = item.id, int(_MOST_ID_CHARACTERS * self.scale) // 2 + 8
        if name is None:
            return f"row {item.row}"
        return f"{name[:half]}\u2026{name[-half:]}" if len(name) > 2 * half else name

    def _view(self, item: Item, cells: dict[str, Runs], same: bool) -> View:
        return View(item.row, self.name(item), cells, self.thumbnails.get(item.image), same)
