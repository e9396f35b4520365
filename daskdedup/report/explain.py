"""The stories of single rows, with their ids and texts, as data and as text for a terminal."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskdedup.formats.media.encoded import Encoded
from daskdedup.report.items import Item, find_items
from daskdedup.report.references import reference_items
from daskdedup.results.selected import Selected
from daskdedup.results.stories import Link, Story, find_rows, stories
from daskdedup.store.dataset import State

_MOST_CHARACTERS, _WIDTH = 400, 96
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Explanation:
    """Some rows' stories, with how those rows look. `theirs` has each reference's rows."""

    selected: Selected
    stories: list[Story]
    ours: dict[int, Item]
    theirs: list[dict[int, Item]]
    notes: list[str]

    def as_data(self) -> list[dict[str, Any]]:
        """What `explain --json` prints. Its keys are part of the public surface."""
        numeric = pa.types.is_integer(self.selected.result.ids.kind)
        has_ids = bool(self.selected.result.manifest.ids)

        def id_of(row: int) -> int | str | None:
            own = self.ours[row].id if has_ids else str(row)
            return int(own) if numeric and own is not None else own

        def match(link: Link) -> dict[str, Any] | None:
            if link.match is None:
                return None
            item, name = self._match(link), None
            if link.reference is not None:
                name = self.selected.result.manifest.references[link.reference].name
            own = id_of(item.row) if name is None else item.id
            facts = {"score": link.score, "reference": name, "text": item.cells}
            return {"id": own, "row": item.row, **facts}

        return [
            {
                "id": id_of(first.row),
                "row": first.row,
                "keep": first.kept,
                "reason": None if first.kept else first.state.name.lower(),
                "survivor": None if story.survivor is None else id_of(story.survivor),
                "why": self._why(first),
                "text": self.ours[first.row].cells,
                "match": match(first),
                "chain": [id_of(link.row) for link in story.links[1:]],
                "skipped": story.skipped,
            }
            for story, first in ((story, story.links[0]) for story in self.stories)
        ]

    def __str__(self) -> str:
        return "\n\n".join("\n".join(map(_printable, self._lines(one))) for one in self.stories)

    def _lines(self, story: Story) -> Iterator[str]:
        for at, link in enumerate(story.links):
            item = self.ours[link.row]
            if story.skipped and link is story.links[-1]:
                yield f"  ... and {story.skipped:,} more, each a duplicate of the next"
            if at and link.kept:
                yield f"  {_name(item)} stays, and is the survivor."
            else:
                word = "stays" if link.kept else "also goes" if at else "goes"
                yield f"{'  ' * bool(at)}{_name(item)} {word}: {self._why(link)}."
            yield from _text(item)
        if (last := story.links[-1]).match is not None and (last.reference is not None or not at):
            yield f"  Its match is {_name(self._match(last))}."
            yield from _text(self._match(last))
        if at and story.survivor is None:
            yield "  No row stays in its place."

    def _match(self, link: Link) -> Item:
        assert link.match is not None
        return (self.ours if link.reference is None else self.theirs[link.reference])[link.match]

    def _why(self, link: Link) -> str:
        manifest, dedup = self.selected.result.manifest, self.selected.result.dedup
        # After several embed steps, the kind is only that of the last.
        measure = "Jaccard similarity" if manifest.kind == "signs" else "cosine"
        measure = "similarity" if len(manifest.dedups) > 1 else measure
        score = f"a {measure} of {link.score or 0:.7g}"
        if link.reference is not None:
            other = manifest.references[link.reference]
            if link.score is None:
                return f"it holds {other.ngram} consecutive words of a row of {other.name}"
            return f"it has {score} with a row of {other.name}, within eps {other.eps:g}"
        if link.state == State.INVALID:
            return "it has no valid vector, so it was compared with no row"
        if link.state == State.FILTER:
            return "a filter removed it"
        if link.state == State.PRUNED:
            return "it was pruned, for where it lies among the clusters"
        if dedup is None:
            return "no step removed it"
        sized = dedup.size and self.selected.cut is None
        limit = "the run's size" if sized else f"eps {self.selected.eps:g}"
        if link.match is None:
            among = "kept row" if dedup.rule == "greedy" else "row"
            among += f" of the same {dedup.within}" * bool(dedup.within)
            return f"the search found no earlier {among} within eps {dedup.eps:g} of it"
        closest = f"{_name(self._match(link))}, with {score}"
        if link.kept:
            return f"the closest earlier row is {closest}, which is no duplicate at {limit}"
        # Of several steps, the last one's eps and priority may not be those that removed it.
        how = f" ({limit}, keep {dedup.keep})" * (len(manifest.dedups) == 1)
        return f"it is a duplicate of the earlier {closest}{how}"


def explain(
    selected: Selected, ids: Sequence[str], show: Sequence[str] = (), dataset: Any = None
) -> Explanation:
    """Look up the rows with those ids. `show` and `dataset` are as for `write_report`."""
    result = selected.result
    with result.reading():
        told = stories(selected, find_rows(result, ids))
        links = [link for story in told for link in story.links]

        def matches(reference: int | None) -> set[int]:
            return {k.match for k in links if k.reference == reference and k.match is not None}

        found = find_items(result, {link.row for link in links} | matches(None), show, dataset)
        shown = next((list(item.cells) for item in found.by_row.values()), [])
        theirs = [
            reference_items(result, reference, matches(number), shown)
            for number, reference in enumerate(result.manifest.references)
        ]
    notes = [*found.notes, found.advice, *(note for some in theirs for note in some.notes)]
    rows = [some.by_row for some in theirs]
    return Explanation(selected, told, found.by_row, rows, list(filter(None, notes)))


def _name(item: Item) -> str:
    return f"row {item.row}" if item.id is None else f"{item.id} (row {item.row})"


def _text(item: Item) -> Iterator[str]:
    if isinstance(item.image, Encoded):
        yield f"    in {item.image.name}"
    for column, cell in item.cells.items():
        text = f"{column}: {cell}" if len(item.cells) > 1 else cell
        text = text[:_MOST_CHARACTERS] + " ..." * (len(text) > _MOST_CHARACTERS)
        yield from (f"    | {line}" for line in textwrap.wrap(text, _WIDTH - 6))


def _printable(line: str) -> str:
    r"""A line with the characters spelled out that would act on a terminal.

    >>> print(_printable("caf\u00e9\x1b[2J\n"))
    café\x1b[2J\n
    """
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], line)
