"""A pipeline's input: opening it, and getting it into the run folder."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskdedup.formats.source import Source, open_source

if TYPE_CHECKING:
    from daskdedup.stages.dataset import Dataset
    from daskdedup.stages.stage import Done, Runner

ON_INVALID = ("error", "drop", "keep")


@dataclass(frozen=True)
class Loaded:
    """The stored input. `record` goes into the manifest, and `warnings` into the summary."""

    dataset: "Dataset"
    invalid: int
    record: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """`given` is a tuple of absolute paths, or an array."""

    given: Any
    vectors: str | None
    ids: Any
    ids_file: str | None
    on_invalid: str

    def __repr__(self) -> str:
        given = self.given
        shown = ", ".join(map(repr, given)) if isinstance(given, tuple) else type(given).__name__
        return f"read({shown})"

    def open(self) -> Source:
        return open_source(self.given, self.vectors, self.ids, self.ids_file)

    def model(self, source: Source) -> str | None:
        """The model that made the vectors, where that is recorded."""
        return None

    def load(self, runner: "Runner", source: Source, ids: "Done | None") -> Loaded:
        """`ids` is the finished stage that stored the source's ids."""
        from daskdedup.stages.ingest import ingest

        dataset, invalid = ingest(runner, source, refuse_invalid=self.on_invalid == "error")
        stamps = zip(source.found, source.identity["stamps"], strict=True)
        record = {
            "files": [{"path": found.path, "stamp": stamp} for found, stamp in stamps],
            "ids": source.id_column,
            "model": self.model(source),
            "records": None,
        }
        return Loaded(dataset, invalid, record, [])
