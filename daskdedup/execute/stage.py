"""Running a stage: file it under a fingerprint, keep the units that are whole, do the rest."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from daskdedup.errors import InputError
from daskdedup.execute.clusters.choice import Cluster
from daskdedup.execute.progress import Progress, channel, meter
from daskdedup.execute.tasks import Unit, run_here, run_units
from daskdedup.execute.watched import Watched
from daskdedup.store import units
from daskdedup.store.arrays import METADATA, StoredArray, group_metadata
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import ATTEMPT, STAGES, fingerprint
from daskdedup.store.units import Mark, Output
from daskdedup.version import __version__

Facts = Mapping[str, Any]
#: One unit: writes through the `Output` that it is given, and returns any facts for its mark.
Work = Callable[..., Facts | None]
#: The rows that a stage goes through: each unit's, or all that its units share evenly, or 0.
Rows = int | Sequence[float]
#: From a unit's facts, what it adds to the run's counts so far.
Tally = Callable[[Facts], Mapping[str, int]]


@dataclass(frozen=True)
class Done:
    """A finished stage. `digest` comes from the checksums of all that it wrote."""

    folder: Folder
    facts: list[Facts]
    digest: str

    def total(self, fact: str) -> int:
        return sum(facts[fact] for facts in self.facts)


@dataclass(frozen=True)
class Runner:
    """One attempt at a run: where it writes, where it computes, and the stages so far."""

    root: Folder
    cluster: Cluster
    progress: Progress
    #: By path: the stage's name, units, Zarr metadata, and whether it is scratch.
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    #: The results that an earlier attempt began.
    inherited: set[str] = field(default_factory=set)
    #: By path, the stages that this attempt has finished. They are not checked a second time.
    finished: dict[str, Done] = field(default_factory=dict)
    watched: Watched = field(default_factory=Watched)

    def stage(self, name: str, *key: Any, scratch: bool = False) -> "Stage":
        """A stage of this attempt. `key` holds everything on which its output depends."""
        path = f"{STAGES}/{name}-{self.watched.fingerprint(__version__, *key)}"
        return Stage(self, name, path, scratch, self.watched.named_in(key))

    def each(
        self, name: str, todo: Sequence[Unit], rows: Rows = 0, here: bool = False
    ) -> Iterator[tuple[int, Any]]:
        """Yield each unit's number and result as it finishes, and keep the progress up to date."""
        cluster, progress, slots = self.cluster, self.progress, self.cluster.resources.slots
        every = channel.beat_seconds(slots)
        with progress.stage(name, len(todo), rows, every) as stage:
            connect = (
                (lambda: partial(progress.hear, stage))
                if here
                else partial(channel.connect, progress.topic, stage, cluster.device)
            )
            todo = [replace(u, work=partial(meter.metered, u.number, u.work)) for u in todo]
            around = partial(meter.beating, connect, every)
            results = (
                run_here(todo, slots, around) if here else run_units(cluster, name, todo, around)
            )
            for number, (result, beat) in results:
                progress.hear(stage, [beat])
                yield number, result

    def timings(self, start: float) -> dict[str, float]:
        """The seconds of each stage, and their `total` since the monotonic time `start`."""
        seconds = {**self.seconds, "total": time.monotonic() - start}
        return {name: round(value, 3) for name, value in seconds.items()}


@dataclass(frozen=True)
class Stage:
    """One step of the work, whose units each write their own files into its folder."""

    runner: Runner
    name: str
    path: str
    scratch: bool
    #: The user's files that it reads.
    reads: Watched = field(default_factory=Watched)
    _metadata: dict[str, Any] = field(default_factory=lambda: {METADATA: group_metadata()})
    _arrays: dict[str, StoredArray] = field(default_factory=dict)

    @property
    def folder(self) -> Folder:
        return self.runner.root / self.path

    def array(self, name: str, layout: Layout, dtype: str, *tail: int) -> StoredArray:
        """Declare an array with one entry a row."""
        array = StoredArray(self.folder, name, (layout.rows, *tail), dtype, layout.block)
        self._metadata[f"{name}/{METADATA}"] = array.metadata()
        self._arrays[name] = array
        return array

    def run(
        self,
        works: Sequence[Work],
        here: bool = False,
        needs: Iterable[Any] = (),
        rows: Rows | None = None,
        tally: Tally | None = None,
    ) -> Done:
        """Do each unit that is missing or damaged. `needs` gives each one a Dask collection.

        `rows` and `tally` are for showing progress. By default the rows are those of its arrays.
        """
        if self.path in self.runner.finished:
            return self.runner.finished[self.path]
        if rows is None:
            rows = max((array.shape[0] for array in self._arrays.values()), default=0)
        needed = list(needs) or [None] * len(works)
        calls = [partial(_ensure, self.folder, n, work) for n, work in enumerate(works)]
        with self._reading(len(works)) if self.reads.files else contextlib.nullcontext():
            done = self._finish(
                list(map(Unit, range(len(works)), calls, needed)), here, rows, tally
            )
        assert done is not None
        return done

    def note(self, **facts: Any) -> Facts:
        """Keep facts that this process worked out. Those of an earlier attempt come first."""
        return self.run([lambda output: facts], here=True).facts[0]

    def reuse(self, count: int) -> Done | None:
        """The stage, if all its `count` units are whole: what fed it is then not needed."""
        if self.path in self.runner.finished:
            return self.runner.finished[self.path]
        if not units.marked(self.folder) >= set(range(count)):
            return None
        checks = [Unit(n, partial(_checked, self.folder, n)) for n in range(count)]
        with self.runner.progress.within("checking earlier work"):
            return self._finish(checks, here=False)

    def discard(self) -> None:
        """Delete scratch, or a result that this attempt began. An earlier one may be in use."""
        self.runner.stages.pop(self.path, None)
        self.runner.finished.pop(self.path, None)
        if self.path not in self.runner.inherited:
            self.runner.root.remove(self.path)

    @contextlib.contextmanager
    def _reading(self, count: int) -> Iterator[None]:
        """Keep nothing that was read from a file while it changed, however the units end."""
        was_whole = units.marked(self.folder) >= set(range(count))
        try:
            yield
        finally:
            try:
                self.reads.require_unchanged()
            except InputError as error:
                if not was_whole:
                    self.runner.inherited.discard(self.path)
                self.discard()
                raise error from None

    def _finish(
        self, todo: list[Unit], here: bool, rows: Rows = 0, tally: Tally | None = None
    ) -> Done | None:
        """Run units that each give their mark. The stage is not done if one has none."""
        runner, start = self.runner, time.monotonic()
        if not self.scratch and self.path not in runner.stages and self.folder.names():
            runner.inherited.add(self.path)
        self.folder.require_room(sum(a.shape[0] * a.row_bytes for a in self._arrays.values()))
        runner.stages[self.path] = {
            "name": self.name,
            "path": self.path,
            "units": len(todo),
            "scratch": self.scratch,
            "metadata": self._metadata,
        }
        runner.root.write_json(ATTEMPT, {"stages": list(runner.stages.values())})
        self.folder.sweep()
        for name, value in self._metadata.items():
            if self.folder.read_json(name) != value:
                self.folder.write_json(name, value)
        marks: list[Mark | None] = [None] * len(todo)
        for number, mark in runner.each(self.name, todo, rows, here):
            marks[number] = mark
            if tally is not None:
                runner.progress.count(tally(mark["facts"]))
        runner.seconds[self.name] = runner.seconds.get(self.name, 0) + time.monotonic() - start
        whole = [mark for mark in marks if mark is not None]
        if len(whole) < len(marks):
            return None
        # Not by unit: how files are shared among units may depend on how the input is split.
        files = sorted(entry for mark in whole for entry in mark["files"].items())
        digest = fingerprint(files, self._metadata)
        done = Done(self.folder, [mark["facts"] for mark in whole], digest)
        return runner.finished.setdefault(self.path, done)


def counting(**names: str) -> Tally:
    """The tally that takes each of those counts from the fact that it names."""
    return lambda facts: {name: facts.get(fact, 0) for name, fact in names.items()}


def _checked(folder: Folder, unit: int) -> Mark | None:
    return units.check(folder, unit)[0]


def _ensure(folder: Folder, unit: int, work: Work, *needed: Any) -> Mark:
    if mark := _checked(folder, unit):
        meter.reused()
        return mark
    output = Output(folder, unit)
    return output.finish(work(output, *needed) or {})
