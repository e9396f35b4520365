"""`embed`: give the rows that are left their vectors, from their texts or images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec import structs

from daskdedup.dedup.plan import Plan, with_work
from daskdedup.embedding.models import is_named, weights_of
from daskdedup.embedding.precedent import Precedent
from daskdedup.ingest.input import Recipe
from daskdedup.ingest.vectors import source_layout
from daskdedup.verbs.base import Outlook, Shape, Step, Underway, Verb
from daskdedup.verbs.rerun import Earlier

if TYPE_CHECKING:
    from daskdedup.embedding.job import Job


@dataclass(frozen=True, eq=False)
class Embed(Verb):
    recipe: Recipe

    needs_vectors = False
    replaces_vectors = True

    def __str__(self) -> str:
        model = self.recipe.model
        named = [getattr(model, "__name__", None) or repr(model)] * (model is not None)
        text = [f"text={list(self.recipe.text)}"] * bool(self.recipe.text)
        text += [f"{one.kind}={one.column!r}" for one in filter(None, [self.recipe.media])]
        return f"embed({', '.join(named + text)})"

    def check(self, outlook: Outlook) -> Outlook:
        from daskdedup.embedding.job import open_job  # It needs Arrow, which plain arrays do not.

        # Opening a job needs the records, which may be gone.
        asked, text = self.recipe.model, self.recipe.text or outlook.text
        if _is_done(asked, partial(weights_of, asked), text, self.recipe, outlook):
            return outlook
        source, followed = outlook.source, _precedent(outlook)
        job = open_job(source, self.recipe, followed, outlook.assigned, first=not outlook.steps)
        if _is_done(job.model.name, lambda: job.model.weights, job.text, self.recipe, outlook):
            return outlook
        shape = Shape(job.row_width, job.dtype, job.kind)
        name = followed.name if followed else ""
        note = f"embed    with {job.model.name}" + f", in the way of {name}" * bool(name)
        note += "; the model's own memory is not counted" * (job.kind == "dense")
        extra = bool(name or outlook.steps or outlook.kind != "none")
        return outlook.then(
            Step(partial(_effect, job), partial(_estimate, outlook, shape, note, extra)),
            source=replace(source, room=max(source.room, shape.row_bytes)),
            width=(job.width and source.rows and job.row_width) or None,
            dtype=job.dtype,
            kind=job.kind,
            model=job.model.name,
            made=Precedent(name, job.model.name, job.way, job.records(source)),
            assigned=outlook.assigned.union(job.measured(source)),
            recipe=self.recipe,
            text=job.text,
            largest=max(outlook.largest, shape, key=lambda one: one.row_bytes),
            reopens=outlook.reopens or False,
        )


def _precedent(outlook: Outlook) -> Precedent | None:
    """The run that these vectors will extend, or else the first that they will be held against."""
    served = takewhile(lambda verb: not verb.replaces_vectors, outlook.later)
    found = filter(None, (verb.precedent() for verb in served))
    return max(found, key=lambda one: one.joined, default=None)


def _is_done(
    model: object,
    weights: Callable[[], str | None],
    text: tuple[str, ...],
    recipe: Recipe,
    outlook: Outlook,
) -> bool:
    """Whether the input came with just these vectors, as a run or a store does."""
    made = outlook.made
    if made is None or outlook.recipe or outlook.assigned or not is_named(outlook.model):
        return False
    if isinstance(outlook.source, Earlier) and outlook.source.altered:
        return False
    way = recipe.long in (None, made.way.long) and recipe.roles in (None, made.way.roles)
    own = made.records.content if made.records else None
    if recipe.media and (own is None or recipe.media.column != (own.column or "id")):
        return False
    way = way and recipe.frames in (None, made.way.frames)
    typed = recipe.dtype in ("float32", outlook.dtype)
    if not (way and typed and text == outlook.text):
        return False
    found = made.way.weights and weights()
    return found == made.way.weights if found else model == outlook.model


def _estimate(
    outlook: Outlook, shape: Shape, note: str, extra: bool, plan: Plan, plain: Plan
) -> Plan:
    if not extra:  # The plain plan has counted it as the reading of the input.
        return with_work(plan, plain, units=0, disk=0, note=note)
    layout = source_layout(replace(outlook.source, room=shape.row_bytes))
    # The plain plan counts the widest vectors.
    disk = layout.rows * min(shape.row_bytes, outlook.largest.row_bytes)
    return with_work(plan, plain, units=len(layout.spans()), disk=disk, note=note)


def _effect(job: "Job", run: Underway) -> Underway:
    from daskdedup.embedding.stage import embed

    dataset, source, columns, hidden = embed(
        run.runner, job, run.source, run.dataset, run.manifest.on_invalid
    )
    made = {"model": source.model, "records": source.records, "way": source.way}
    return (
        replace(run, source=source)
        .leaving(dataset, invalid=source.invalid, filtered=hidden)
        .noting(
            source=structs.replace(run.manifest.source, **made),
            warnings=list(dict.fromkeys([*run.manifest.warnings, *source.warnings])),
            truncated=source.truncated,
            columns=[*run.manifest.columns, *columns],
        )
    )
