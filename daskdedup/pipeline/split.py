"""A run divided into parts, such as training and validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import msgspec

from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.paths import Path, absolute
from daskdedup.pipeline.selection import Selection
from daskdedup.results.result import Result
from daskdedup.splitting.stored import PartRows, StoredSplit
from daskdedup.streams import Stream
from daskdedup.wording import rows_text


@dataclass(frozen=True, repr=False)
class Part:
    """The rows of one part of a `Split`. `len` counts them."""

    _name: str
    _selected: PartRows

    def __repr__(self) -> str:
        return f"<Part {self._name!r}: {len(self):,} of {self._selected.result.layout.rows:,} rows>"

    def __len__(self) -> int:
        return self._selected.kept

    def stream(self, dataset: Any = None) -> Stream:
        """The part's row numbers, ascending, or their indices in `dataset`, as for a selection."""
        return Selection(self._selected).stream(dataset)

    def apply(self, data: Any) -> Any:
        """The part's rows of a frame, dataset, array or list, as in `Selection.apply`."""
        return Selection(self._selected).apply(data)

    def export(
        self,
        path: Path,
        *,
        columns: str | Sequence[str] | None = None,
        dataset: bool | Path | Sequence[Path] | None = False,
        shards: int | None = None,
        copy: bool = False,
        progress: bool = True,
        **where: Unpack[WorkerKeywords],
    ) -> None:
        """Write the part's rows, or with `dataset` their records, as in `Selection.export`."""
        options: dict[str, Any] = {"shards": shards, "copy": copy, "progress": progress, **where}
        Selection(self._selected).export(path, columns=columns, dataset=dataset, **options)


@dataclass(frozen=True, eq=False, repr=False)
class Split(Mapping[str, Part]):
    """The parts by name, from `Run.split`. `str` gives its summary."""

    _result: Result
    _stored: StoredSplit
    #: In the order in which they were asked for.
    _names: tuple[str, ...]

    def __getitem__(self, name: str) -> Part:
        outcome, part = self._stored.outcome, self._stored.part
        count, number = outcome.parts[name], list(outcome.parts).index(name)
        return Part(
            name, PartRows(self._result, outcome.eps, None, count, part=part, number=number)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name!r} {len(part):,}" for name, part in self.items())
        return f"<Split: {sizes}; {self.left_out:,} left out>"

    def __str__(self) -> str:
        found, width = self.summary, max(8, *map(len, self))
        dealt, digits = max(sum(found["parts"].values()), 1), len(f"{found['rows']:,}")
        lines = [(name, rows, f"{rows / dealt:.1%}") for name, rows in found["parts"].items()]
        if found["left_out"]:
            lines += [("left out", found["left_out"], "each has a duplicate in a larger part")]
        if found["removed"]:
            lines += [("removed", found["removed"], "by the run, and so in no part")]
        promise = (
            "No row has a duplicate in another part."
            if found["exact"]
            else "The search was approximate, so a few rows may have a duplicate in another part."
        )
        text = [f"Split {rows_text(found['rows'])} at eps {found['eps']:g}. {promise}"]
        text += [f"  {name:<{width}}  {rows:>{digits},}  {note}" for name, rows, note in lines]
        if duplicates := self._result.manifest.summary.removed - found["removed"]:
            text += [
                f"This includes {rows_text(duplicates)} that the run removed as duplicates. To "
                "divide only the kept rows, give duplicates=False (--no-duplicates)."
            ]
        return "\n".join(text)

    @property
    def left_out(self) -> int:
        """How many rows are in no part because they have a duplicate in a larger one."""
        return self._stored.outcome.left_out

    @property
    def summary(self) -> dict[str, Any]:
        """The counts, and whether the search was exact: what `--json` prints."""
        outcome, rows = self._stored.outcome, self._result.layout.rows
        return msgspec.structs.asdict(outcome) | {
            "parts": {name: outcome.parts[name] for name in self},
            "rows": rows,
            "removed": rows - sum(outcome.parts.values()) - outcome.left_out,
        }

    def export(self, path: Path) -> None:
        """Write each `row` with its `id` and its `split`, which is null for a row in no part.

        The file is .parquet, .csv, .tsv or .jsonl, and appears whole.
        """
        from daskdedup.splitting.table import write_table

        with self._result.reading():
            write_table(self._result, self._stored, absolute(path, "the output"))
