"""What embedding notices about the items, and the warnings that come of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# Texts that agree in this many characters share an opening: about eight words.
_OPENING = 40
_LONGEST_OPENING = 2000
# An opening is worth a warning when this share of the distinct texts has it, and this many.
_COMMON_SHARE, _FEWEST_SHARING = 0.2, 3
_MOST_NAMED = 10


@dataclass
class Notes:
    """Counts over some rows. They are plain values, so that a unit's mark can hold them."""

    #: Texts, those cut at the model's `limit` of tokens, and those that are distinct in a piece.
    texts: int = 0
    truncated: int = 0
    limit: int | None = None
    distinct: int = 0
    invalid: int = 0
    #: The first invalid rows, each with what is wrong with it.
    faults: list[tuple[int, str]] = field(default_factory=list)
    #: A column's number, an opening that is common in it, and how many distinct texts have that.
    openings: list[tuple[int, str, int]] = field(default_factory=list)

    def fault(self, row: int, reason: str) -> None:
        self.invalid += 1
        if len(self.faults) < _MOST_NAMED:
            self.faults.append((row, reason))

    def read(self, column: int, distinct: Sequence[str]) -> None:
        """Look for openings among the distinct texts of one column."""
        self.distinct += len(distinct)
        found = _grouped((column, text[:_LONGEST_OPENING], 1) for text in distinct)
        # Half the share: over all the pieces it may still reach the whole.
        self.openings += [
            one for one in found if one[2] > max(1, len(distinct) * _COMMON_SHARE / 2)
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
        for name in ("texts", "truncated", "distinct", "invalid")
    }
    return Notes(
        **counts,
        limit=max((notes.limit for notes in each if notes.limit), default=None),
        faults=[fault for notes in each for fault in notes.faults][:_MOST_NAMED],
        openings=_grouped(opening for notes in each for opening in notes.openings),
    )


def warnings(notes: Notes, columns: Sequence[str]) -> list[str]:
    found = []
    if notes.truncated:
        found.append(
            f"{notes.truncated:,} of {notes.texts:,} texts were truncated to the model's "
            f"{notes.limit:,} tokens, so those that open alike are duplicates however they go on: "
            "split them, or choose a model that reads more"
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
    if notes.invalid:
        more = notes.invalid - len(notes.faults)
        found.append(
            f"{notes.invalid:,} {'row is' if notes.invalid == 1 else 'rows are'} invalid: "
            + "; ".join(
                [reason for _, reason in notes.faults] + [f"and {more:,} more"] * bool(more)
            )
        )
    return found
