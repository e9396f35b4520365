"""What every verb fills in, and the two values that pass from one verb to the next.

A pipeline is folded twice. Before any row is read, each verb checks itself against an `Outlook`
and adds its `Step` to it. On the cluster, each step's effect turns one `Underway` into the next.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import structs

from daskdedup.dedup.plan import Plan, estimate
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.execute.resources import Resources
from daskdedup.execute.stage import Runner
from daskdedup.formats.records import Stamped
from daskdedup.ingest.input import Input, Recipe
from daskdedup.ingest.source import Source
from daskdedup.results.manifest import Manifest
from daskdedup.store.dataset import Dataset, Kind
from daskdedup.store.ids import Ids

if TYPE_CHECKING:
    import pyarrow as pa

#: The input's rows that a run loads, with their stored ids.
Loading = tuple[Source, Ids]


class Verb(ABC):
    """One call in a pipeline, as a frozen value whose arguments were checked when it was made."""

    needs_vectors: ClassVar[bool] = True
    #: Whether it gives the rows vectors that owe nothing to those they had.
    replaces_vectors: ClassVar[bool] = False

    @abstractmethod
    def __str__(self) -> str:
        """The call, in short."""

    @abstractmethod
    def check(self, outlook: "Outlook") -> "Outlook":
        """Refuse what can be refused before any row is read, and add this verb's step."""

    def require_place(self, verbs: Sequence["Verb"]) -> None:  # noqa: B027
        """Refuse a chain of verbs, itself among them, in which it cannot stand."""

    def precedent(self) -> Precedent | None:
        """How the vectors were made with which it will compare the rows, if it has any."""
        return None


class Shape(NamedTuple):
    """The vectors of a run at one point."""

    width: int
    dtype: str
    kind: Kind

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Step:
    """What a checked verb will do. Most verbs need only an effect."""

    effect: Callable[["Underway"], "Underway"]
    #: Adds the step's work to a plan. It is also given the plan of a plain dedup.
    estimate: Callable[[Plan, Plan], Plan] = lambda plan, plain: plan
    #: Leaves rows of the input out before they are loaded, and so before they are embedded.
    narrow: Callable[[Runner, Loading], Loading] = lambda runner, loading: loading
    #: The steps that progress shows for it: by default one, named after the verb. The driver begins
    #: the first, and the effect any others.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outlook:
    """What is known of a run before it starts, as far as the verbs checked so far."""

    given: Input
    source: Source
    resources: Resources
    #: The input's column of ids, with the type that it will be stored as.
    ids: "pa.Schema | None"
    #: The vectors' width at this point, and the model that made them, where those are known.
    width: int | None
    model: str | None
    dtype: str
    kind: Kind
    #: The widest vectors that the run will have had.
    largest: Shape
    #: Every file and run that the workers read.
    inputs: tuple[str, ...]
    #: Files that only this process reads. No export may overwrite those either.
    side_files: tuple[str, ...]
    #: Runs that must stay unchanged, each with the bytes that would be linked from it.
    runs: Mapping[str, int] = field(default_factory=dict)
    #: Files as an earlier run read them, whose checksums need not be taken again.
    known: Sequence[Stamped] = ()
    #: The number that the input's first row will have, which is after those of an extended run.
    first_row: int = 0
    #: The search and the number of clusters of the first deduplication.
    search: tuple[str, int | None] | None = None
    #: How the vectors were embedded, and from which columns, so that a reference can be alike.
    made: Precedent | None = None
    recipe: Recipe | None = None
    text: tuple[str, ...] = ()
    #: The columns that `assign` will have added, whose types are not known yet.
    assigned: frozenset[str] = frozenset()
    #: Whether a run that is the input has its vectors deduplicated again; None until a verb tells.
    reopens: bool | None = None
    steps: tuple[Step, ...] = ()
    #: How many of those steps it takes to make the vectors.
    making: int = 0
    #: The verbs after the one that is being checked.
    later: Sequence[Verb] = ()

    @property
    def embedded(self) -> Precedent | None:
        """How the vectors were made, unless a later step has changed them."""
        return self.made if self.model else None

    def then(self, step: Step, **changes: Any) -> "Outlook":
        """With one more step. A step that makes vectors gives their `kind` among the changes."""
        steps = (*self.steps, step)
        making = len(steps) if "kind" in changes else self.making
        return replace(self, steps=steps, making=making, **changes)

    def require_vectors(self, verb: Verb) -> None:
        if self.kind == "none":
            raise InputError(
                f"{verb} needs vectors, and the records have none: call embed before it"
            )

    def plan(self) -> Plan:
        (width, dtype, kind), (search, clusters) = self.largest, self.search or (None, None)
        plan = plain = estimate(
            self.source.rows, width, dtype, search, clusters, self.resources, kind=kind
        )
        for step in self.steps:
            plan = step.estimate(plan, plain)
        return plan


@dataclass(frozen=True)
class Underway:
    """A run part of the way through its steps: its rows so far, and its manifest so far."""

    runner: Runner
    source: Source
    ids: Ids
    dataset: Dataset
    #: Its entries for the rows, the totals and the stages are filled in after the last step.
    manifest: Manifest

    @property
    def keep_invalid(self) -> bool:
        return self.manifest.keep_invalid

    @property
    def kept(self) -> int:
        counts = self.manifest.summary
        removed = counts.filtered + counts.matched + counts.pruned
        removed += sum(dedup.duplicates for dedup in self.manifest.dedups)
        return self.dataset.layout.rows - removed - counts.invalid * (not self.keep_invalid)

    @property
    def found(self) -> dict[str, int]:
        """The counts so far, as progress shows them."""
        counts = self.manifest.summary
        found = {n: getattr(counts, n) for n in ("invalid", "filtered", "matched", "pruned")}
        return {**found, "duplicates": sum(dedup.duplicates for dedup in self.manifest.dedups)}

    def leaving(self, dataset: Dataset, **removed: int) -> "Underway":
        """The run with those rows, and with more counted under each reason for removal."""
        counts = self.manifest.summary
        totals = {reason: getattr(counts, reason) + more for reason, more in removed.items()}
        return replace(self, dataset=dataset).noting(summary=structs.replace(counts, **totals))

    def noting(self, **facts: Any) -> "Underway":
        """The run with those fields of its manifest replaced."""
        return replace(self, manifest=structs.replace(self.manifest, **facts))
