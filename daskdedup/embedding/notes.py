"""What embedding notices about the items, and the warnings that come of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskdedup.embedding.items import ItemPart
from daskdedup.formats.parts import Chain
from daskdedup.kernels.arrays import Array

# Texts that agree in this many characters share an opening: about eight words.
_OPENING = 40
_LONGEST_OPENING = 2000
# An opening is worth a warning when this share of the distinct texts has it, and this many.
_COMMON_SHARE, _FEWEST_SHARING = 0.2, 3
_MOST_NAMED = 10
_BAD_VECTOR = "has a vector that is NaN, infinite or all zero"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
#: An item's flags: the model saw it, it is longer than the model reads, it has an unknown token,
#: it is a hidden file.
EMBEDDED, CUT, UNKNOWN, HIDDEN = 1, 2, 4, 8


@dataclass
class Notes:
    """Counts over some rows. They are plain values, so that a unit's mark can hold them."""

    #: Texts, those beyond the model's `limit` of tokens, those with unknown tokens, and those that
    #: were looked at for an opening.
    texts: int = 0
    truncated: int = 0
    unknown: int = 0
    limit: int | None = None
    distinct: int = 0
    invalid: int = 0
    #: Hidden files, and images of several frames.
    hidden: int = 0
    animated: int = 0
    #: The first invalid rows, each with whether it held nothing to embed.
    faults: list[tuple[int, bool]] = field(default_factory=list)
    #: A column's number, an opening that is common in it, and how many distinct texts have that.
    openings: list[tuple[int, str, int]] = field(default_factory=list)

    def note_invalid(self, rows: Array, blank: Array) -> None:
        self.invalid += len(rows)
        room = _MOST_NAMED - len(self.faults)
        self.faults += zip(rows[:room].tolist(), blank[:room].tolist(), strict=True)

    def note_texts(self, flags: Array) -> None:
        self.texts += int(np.count_nonzero(flags))
        self.truncated += int(np.count_nonzero(flags & CUT))
        self.unknown += int(np.count_nonzero(flags & UNKNOWN))

    def note_openings(self, column: int, distinct: Sequence[str]) -> None:
        """Look for openings among the distinct texts of one column."""
        self.distinct += len(distinct)
        # Half the share: over all the pieces it may still reach the whole.
        least = max(1, len(distinct) * _COMMON_SHARE / 2)
        counts = Counter(text[:_OPENING] for text in distinct)
        if common := tuple(opening for opening, count in counts.items() if count > least):
            sharing = (text for text in distinct if text[:_OPENING] in common)
            self.openings += _grouped((column, text[:_LONGEST_OPENING], 1) for text in sharing)

    def reasons(self, chain: Chain[ItemPart], why: Callable[[ItemPart, int], str]) -> list[str]:
        """What is wrong with each of the first invalid rows. `why` tells of one that is blank."""
        located = ((*chain.locate(row), blank) for row, blank in self.faults)
        return [
            why(part, row) if blank else f"{part.where(row)} {_BAD_VECTOR}"
            for part, row, blank in located
        ]


def _grouped(openings: Iterable[tuple[int, str, int]]) -> list[tuple[int, str, int]]:
    groups: dict[tuple[int, str], list[tuple[str, int]]] = defaultdict(list)
    for column, text, count in openings:
        if len(text) >= _OPENING:
            groups[column, text[:_OPENING]].append((text, count))
    return [
        (column, _prefix([text for text, _ in group]), sum(n for _, n in group))
        for (column, _), group in groups.items()
    ]


def _prefix(texts: Sequence[str]) -> str:
    first, last = min(texts), max(texts)
    return next((first[:at] for at, letter in enumerate(first) if letter != last[at]), first)


def merged(facts: Iterable[Any]) -> Notes:
    """The notes of units, in row order, as one."""
    each = [Notes(**one) for one in facts]
    counts: dict[str, Any] = {
        name: sum(getattr(notes, name) for notes in each)
        for name in ("texts", "truncated", "unknown", "distinct", "invalid", "hidden", "animated")
    }
    return Notes(
        **counts,
        limit=max((notes.limit for notes in each if notes.limit), default=None),
        faults=[fault for notes in each for fault in notes.faults][:_MOST_NAMED],
        openings=_grouped(opening for notes in each for opening in notes.openings),
    )


def warnings(notes: Notes, columns: Sequence[str], whole: bool, reasons: list[str]) -> list[str]:
    found = []
    if notes.unknown:
        effect = "kept apart" if whole else "taken for duplicates"
        found.append(
            f"{notes.unknown:,} of {notes.texts:,} texts have characters that are unknown to the "
            f"model's tokenizer, and texts that differ only in those are {effect}: to compare "
            f"them by meaning, choose a multilingual model, such as {_MULTILINGUAL}"
        )
    if notes.truncated and not whole:
        found.append(
            f"{notes.truncated:,} of {notes.texts:,} texts were truncated to the model's "
            f"{notes.limit:,} tokens, so those that open alike are duplicates however they go on: "
            'with long="whole" (--long) the rest of each text counts too'
        )
    distinct = notes.distinct / max(1, len(columns))
    for column, opening, count in notes.openings:
        if count >= max(_FEWEST_SHARING, _COMMON_SHARE * distinct) or count == notes.texts:
            where = f' in column "{columns[column]}"' if columns else ""
            length = "over " * (len(opening) == _LONGEST_OPENING) + f"{len(opening):,}"
            found.append(
                f"{count:,} different texts{where} share a common prefix of {length} characters "
                f"({opening[:60]!r}{'...' * (len(opening) > 60)}), which makes unrelated ones "
                "look alike: remove it before embedding"
            )
    if notes.hidden:
        found.append(
            f"{notes.hidden:,} hidden {'file was' if notes.hidden == 1 else 'files were'} "
            "filtered out: those named ._*, and those in __MACOSX or in a folder that starts with "
            "a dot"
        )
    if notes.animated:
        found.append(
            f"{notes.animated:,} {'image has' if notes.animated == 1 else 'images have'} several "
            "frames or pages, of which only the first was compared"
        )
    if notes.invalid:
        more = notes.invalid - len(notes.faults)
        found.append(
            f"{notes.invalid:,} {'row is' if notes.invalid == 1 else 'rows are'} invalid: "
            + "; ".join(reasons + [f"and {more:,} more"] * bool(more))
        )
    return found
