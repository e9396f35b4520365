"""Carry a pipeline out, by folding its verbs twice: their checks first, then their effects."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from daskdedup.dedup.plan import Plan
from daskdedup.embedding.models import is_named
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.execute.attempt import attempt
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import Resources
from daskdedup.formats.naming import NoVectorsError
from daskdedup.formats.records import Media
from daskdedup.ingest.input import Input, Recipe
from daskdedup.paths import absolute, lies_in, nearest_existing, real
from daskdedup.results.manifest import Manifest, StageEntry
from daskdedup.store import manifest
from daskdedup.store.folder import Folder
from daskdedup.verbs import read
from daskdedup.verbs.base import Outlook, Underway, Verb
from daskdedup.verbs.embed import Embed
from daskdedup.verbs.extend.verb import Extend


def plan(given: Input, verbs: Sequence[Verb], where: Where, folder: str | None = None) -> Plan:
    """Estimate a run. With `folder`, also refuse one that `run` would refuse."""
    with choose(where, Progress()) as launch:
        _, (outlook, planned) = launch.fitted(partial(_planned, given, verbs))
    if folder is not None:
        try:
            _require_usable(Folder(absolute(folder)), outlook, planned)
        except InputError:
            # The plan says why the disk is too small.
            Progress().say(str(planned))
            raise
    return planned


def run(given: Input, verbs: Sequence[Verb], root: Folder, where: Where, shown: bool) -> None:
    progress, start = Progress(shown), time.monotonic()
    with choose(where, progress) as launch, contextlib.ExitStack() as stack:
        launch, (outlook, planned) = launch.fitted(partial(_planned, given, verbs))
        progress.say(str(planned))
        _require_usable(root, outlook, planned)
        progress.expect(["read", *(name for step in outlook.steps for name in step.names)])
        stack.callback(manifest.unclaim_if_empty, root)
        search = planned.search if planned.rows and outlook.kind == "dense" else None
        runner, lease = stack.enter_context(
            attempt(launch, root, _claim, outlook.inputs, progress, search=search)
        )
        try:
            progress.step("read")
            underway = read.effect(runner, outlook)
            for step in outlook.steps:
                progress.settle(**underway.found)
                progress.step(step.names[0])
                underway = step.effect(underway.noting(ends_with_dedup=False))
        except InputError:
            root.remove(manifest.ATTEMPT)
            raise
        finished = _finished(underway, start)
        lease.check(fresh=True)
        # Options may be of a subclass of str, such as NumPy's, which msgspec leaves to its hook.
        manifest.commit(root, msgspec.to_builtins(finished, enc_hook=str.__str__))


def _planned(given: Input, verbs: Sequence[Verb], resources: Resources) -> tuple[Outlook, Plan]:
    outlook = _check(given, verbs, resources)
    return outlook, outlook.plan()


def _check(given: Input, verbs: Sequence[Verb], resources: Resources) -> Outlook:
    try:
        outlook = read.check(_seeking(given, verbs), resources)
    except InputError as error:
        if given.raw or given.vectors or not (recipe := _implied(given, verbs, error)):
            raise
        given = replace(given, raw=True, recipe=recipe)
        outlook = read.check(_seeking(given, verbs), resources)
    verbs = [Embed(given.recipe), *verbs] if given.recipe else verbs
    for at, verb in enumerate(verbs):
        if verb.needs_vectors:
            outlook.require_vectors(verb)
        outlook = verb.check(replace(outlook, later=verbs[at + 1 :]))
        name = type(verb).__name__.lower()
        steps = (replace(step, names=step.names or (name,)) for step in outlook.steps)
        outlook = replace(outlook, steps=tuple(steps))
    return outlook


def _joined(verbs: Sequence[Verb]) -> Precedent | None:
    """How the run was embedded that the rows will join."""
    return verbs[-1].precedent() if verbs and isinstance(verbs[-1], Extend) else None


def _seeking(given: Input, verbs: Sequence[Verb]) -> Input:
    """Records with what will be embedded of them. A folder is listed as an earlier run's was."""
    later = (verb.recipe for verb in verbs if isinstance(verb, Embed))
    if not given.raw or (recipe := given.recipe or next(later, None)) is None:
        return given
    made = _joined(verbs)
    if made and made.records and (like := made.records.content) and like.column is None:
        media = recipe.media or (Media(like.kind, "id") if like.kind == "video" else None)
        recipe = replace(recipe, every=like.every, media=media)
    return replace(given, sought=recipe)


def _implied(given: Input, verbs: Sequence[Verb], error: InputError) -> Recipe | None:
    """How to embed an input that has no vectors, if an earlier run or the input itself tells."""
    if not given.paths or any(verb.replaces_vectors for verb in verbs):
        return None
    from daskdedup.formats.media.finding import media_in, tars_in  # They need Arrow.

    if not isinstance(error, NoVectorsError) and not tars_in(given.paths):
        return None
    made = _joined(verbs)
    if made and made.records and (made.text or made.records.content) and is_named(made.model):
        return Recipe()
    media = media_in(given.paths) if given.or_media else None
    return Recipe(media=media if media.column else None) if media else None


def _require_usable(root: Folder, outlook: Outlook, planned: Plan) -> None:
    """Refuse a folder that holds something else or is being read, or whose disk is too small."""
    for earlier in outlook.runs:
        if real(root.path) == real(earlier) or lies_in(root.path, earlier):
            raise InputError(
                f"{root.path} is the earlier run {earlier}, or lies inside it, and that run "
                "is never changed: give a new folder"
            )
    for path in outlook.inputs:
        if lies_in(path, root.locate(manifest.STAGES)):
            raise InputError(f"{path} is part of the run in {root.path}: give another folder")
    outlook.source.require_outside(root.path)
    manifest.require_usable(root)
    # Files cannot be linked from another disk.
    copied = (size for path, size in outlook.runs.items() if _disk(Folder(path)) != _disk(root))
    root.require_room(planned.disk + planned.scratch + sum(copied))


def _disk(folder: Folder) -> int | None:
    return os.stat(nearest_existing(folder.path)).st_dev if folder.local else None


@contextlib.contextmanager
def _claim(root: Folder) -> Iterator[Folder]:
    manifest.claim(root)
    yield root


def _finished(run: Underway, start: float) -> Manifest:
    """The manifest with its last rows, its totals and its stages."""
    root, dataset, ids, rows = run.runner.root, run.dataset, run.ids.folder, run.dataset.layout.rows
    totals = {"rows": rows, "kept": run.kept, "removed": rows - run.kept}
    seconds = run.runner.timings(start)
    return run.noting(
        key=dataset.key,
        vectors=dataset.vectors.describe(root),
        kind=dataset.kind,
        state=dataset.state.describe(root),
        ids=ids and ids.path.removeprefix(root.path + "/"),
        summary=msgspec.structs.replace(run.manifest.summary, **totals, seconds=seconds),
        stages=[
            StageEntry(**stage) for stage in run.runner.stages.values() if not stage["scratch"]
        ],
    ).manifest
