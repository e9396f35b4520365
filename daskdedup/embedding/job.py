"""An `embed` made ready: its texts and its model found, and its vectors' shape learnt."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs

from daskdedup.embedding.encoder import first_field
from daskdedup.embedding.items import ItemPart, Unreadable
from daskdedup.embedding.media.decoding import Decoder
from daskdedup.embedding.media.vectors import MEASURED, fault_of
from daskdedup.embedding.media_choice import choose_media, media_items
from daskdedup.embedding.models import IMAGE_COPIES, MINHASH, Model, find_model, inference
from daskdedup.embedding.precedent import Precedent
from daskdedup.embedding.texts import DatasetTexts, column_texts
from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.media.encoded import Encoded, UnreadableError
from daskdedup.formats.media.folder import stamp
from daskdedup.formats.media.headers import MEASURED_MARK, SIZES
from daskdedup.formats.media.video import require_av
from daskdedup.formats.parts import Chain
from daskdedup.formats.records import Media, Records, Way
from daskdedup.formats.registry import format_of
from daskdedup.formats.text_columns import column_doubts, text_columns
from daskdedup.ingest.input import Recipe
from daskdedup.ingest.source import Source
from daskdedup.kernels.arrays import Array
from daskdedup.store.dataset import Kind
from daskdedup.store.manifest import fingerprint
from daskdedup.version import __version__

_ANY_TEXT = "a text"
_LOOKED_AT = 4096


@dataclass(frozen=True, kw_only=True)
class Job:
    """What to embed of each row, with which model, and in which way."""

    model: Model
    #: Whether it embeds texts, and whether those are columns of the source's table.
    textual: bool
    tabular: bool
    #: Whether the items are a dataset's, which only this process holds.
    in_memory: bool
    #: The columns or keys to embed, if there are any. The model's vectors for them are joined.
    text: tuple[str, ...]
    #: Its images or clips, if they are files that it decodes itself.
    media: Media | None = None
    way: Way
    batch_size: int | None
    #: The values that the model gives an item, where they are known before it runs.
    width: int | None
    dtype: str
    #: Equal for two jobs only if they give the same vectors to the same columns.
    identity: Any = None
    #: The vector of the text on which the model was tried.
    tried: Mapping[str, Array] = field(default_factory=dict)
    #: Warnings of what was asked that is valid, but more likely a slip.
    doubts: tuple[str, ...] = ()

    @property
    def columns(self) -> int:
        return max(1, len(self.text))

    @property
    def row_width(self) -> int:
        """The values in a row's vector. Where the model has not been tried, a usual number."""
        return (self.width or 384) * self.columns

    @property
    def kind(self) -> Kind:
        return "signs" if self.dtype == "int8" else "dense"

    @property
    def whole(self) -> bool:
        return self.way.long == "whole"

    @property
    def decoder(self) -> Decoder:
        return Decoder(self.way, draft=self.model.name == IMAGE_COPIES)

    @property
    def family(self) -> str | None:
        """Equal for two jobs only if they give a file the same vector."""
        if self.media is None or self.model.identity is None:
            return None
        way = structs.astuple(structs.replace(self.way, commit=None))
        return fingerprint(__version__, self.model.identity, way, self.dtype)

    @property
    def former_identity(self) -> Any:
        """Its identity in release 0.1.0, which knew a model by its name and its place."""
        if not (self.model.former and isinstance(self.identity, list)):
            return self.identity
        return [self.identity[0], self.model.former, *self.identity[2:]]

    def measured(self, source: Source) -> list[str]:
        """The columns that decoding adds. A table's own sizes stay, as they may mean otherwise."""
        parts = source.table.chain.parts if source.table else ()
        own = [f.name for part in parts[:1] for f in part.schema if f.metadata != MEASURED_MARK]
        return [name for name in MEASURED if self.media and (name not in SIZES or name not in own)]

    def records(self, source: Source) -> Records | None:
        """The source's records, with what is embedded of them."""
        if (own := source.records) is None:
            return None
        return structs.replace(
            own, text=list(self.text), media=own.media if own.root else self.media
        )

    def why_blank(self, part: ItemPart, row: int) -> str:
        """Why a row gave the model nothing. An item is read again to tell."""
        item = None if self.tabular else next(part.items(np.array([row])))
        if isinstance(item, Unreadable):
            return item.reason
        if self.media and item:
            return fault_of(self.decoder, item[0]) or f"{part.where(row)} has no {self.media.kind}"
        roles = f' under the roles "{",".join(self.way.roles or ())}"' * bool(self.way.roles)
        return f"{part.where(row)} has no text{roles}"

    def items(self, source: Source) -> Chain[ItemPart]:
        if self.media:
            return Chain(media_items(source, self.media).parts)
        if self.tabular:
            return column_texts(source.table, self.text, self.way.roles)
        if self.textual:
            return Chain(tuple(DatasetTexts(part, self.text) for part in source.chain.parts))
        return source.chain


def choose_text(
    source: Source, named: tuple[str, ...], assigned: Collection[str] = ()
) -> tuple[str, ...]:
    """The columns of text as the table spells them: those named, or else its one clear column."""
    named = named or tuple(source.records.text if source.records else ())
    named = named or ("text",) * ("text" in assigned)
    if not source.rows or any(name.split(".")[0] in assigned or name in assigned for name in named):
        return named
    if source.table is None:
        raise InputError("the input has vectors alone, and no columns to take a text from")
    return text_columns(source.table.chain.parts[0], named)


def open_job(
    source: Source,
    recipe: Recipe,
    precedent: Precedent | None = None,
    assigned: Collection[str] = (),
    first: bool = True,
) -> Job:
    """A model of the user's is tried only if this is the `first` step, which sees every row."""
    media = choose_media(source, recipe, precedent, assigned)
    folder = source.records is not None and source.records.root is not None
    tabular = not source.itemised or any(folder or name in assigned for name in recipe.text)
    tabular, text = tabular and not media, recipe.text
    if tabular:
        text = choose_text(source, text or (precedent.text if precedent else ()), assigned)
    own = callable(recipe.model)
    sample = _any_image() if media else _ANY_TEXT if tabular or text else _first(source.chain)
    modality = _modality(sample if own else first_field(sample))
    named = recipe.model or (precedent and precedent.model_for(modality))
    model = find_model(recipe.model if own else named, modality, recipe.version)
    tokenised = modality == "text" and (hasattr(named, "tokenizer") or not own)
    tokenised &= model.name != MINHASH or own
    followed, clips = precedent or Precedent(), media is not None and media.kind == "video"
    way = followed.way_of_pictures(recipe, clips)
    if modality == "text":
        way = followed.way_for(recipe, text, tokenised)
    elif clips:
        require_av()
    job = Job(
        model=model,
        textual=modality == "text",
        tabular=tabular,
        in_memory=not tabular and not media,
        media=media,
        text=text,
        way=structs.replace(way, weights=model.weights, commit=model.commit),
        batch_size=recipe.batch_size,
        width=recipe.dim,
        dtype=recipe.dtype,
    )
    # Making the items refuses a column that a later file lacks, or that holds no text.
    items = job.items(source) if not assigned else None
    if model.name == MINHASH and not own:
        job = _as_minhash(job, recipe)
    elif job.width is None and source.rows and (first or not own):
        # A named model takes any text; a function of the user's may know only the input's.
        if own and items and (job.textual or media):
            sample = _first(items, job.decoder)
        job = _tried(job, sample, own)
    elif not source.rows:
        job = replace(job, width=job.width or 1)
    doubts = tuple(_doubts(job, source, recipe, tokenised, assigned))
    return replace(job, identity=_identity(job, source, items, recipe, tokenised), doubts=doubts)


def _doubts(
    job: Job, source: Source, recipe: Recipe, tokenised: bool, assigned: Collection[str]
) -> Iterator[str]:
    made = any(name in assigned or name.split(".")[0] in assigned for name in job.text)
    if job.tabular and source.table and source.rows and not made:
        yield from column_doubts(source.table.chain.parts[0], job.text, bool(recipe.roles))
    elif recipe.roles and not job.tabular:
        yield "roles (--roles) has no effect, since the input has no column of chats"
    if recipe.long and not tokenised:
        yield f"long (--long) has no effect, since {job.model.name} is given each item whole"
    if (
        job.tabular
        and len(source.found) > 1
        and all(format_of(one.path) == "text.plain" for one in source.found)
    ):
        yield (
            f"each line of the {len(source.found):,} text files is a row: to compare whole files, "
            "put each one's text in a record of a JSON Lines file"
        )


def _as_minhash(job: Job, recipe: Recipe) -> Job:
    from daskdedup.kernels.minhash import WIDTH

    if recipe.dim not in (None, WIDTH) or recipe.dtype != "float32":
        raise InputError(f"the model minhash gives {WIDTH} int8 values: leave out dim and dtype")
    return replace(job, width=WIDTH, dtype="int8")


def _tried(job: Job, sample: Any, keep: bool) -> Job:
    encoder = job.model.encoder("cpu")
    with inference():
        (vector,) = encoder([encoder.prepare(sample)])
    return replace(job, width=len(vector), tried={sample: vector} if keep and job.textual else {})


def _identity(
    job: Job, source: Source, chain: Chain[ItemPart] | None, recipe: Recipe, tokenised: bool
) -> Any:
    """A finished store holds a hash of this, by which a rerun knows that it has nothing to do."""
    items = [source.identity, job.text] if job.tabular else source.identity
    if job.media and job.media.column:
        # Paths that are yet to be assigned cannot be stamped, nor can URLs without a request each.
        stamps = files.each(stamp, chain.parts) if chain else [None]
        items = [
            items,
            job.media.column,
            job.media.base,
            stamps if all(stamps) else uuid.uuid4().hex,
        ]
    if items is None and recipe.version is not None:
        # Where nothing else tells, the version is the user's word that the items have not changed.
        items = [recipe.version, source.rows, job.text]
    if items is None or job.model.identity is None:
        return uuid.uuid4().hex
    # Where the way changes nothing, release 0.1.0's stores are still known by their hash.
    way: list[Any] = [job.way.long] * (tokenised and job.whole) + [job.way.roles] * bool(
        job.way.roles
    )
    way += [["upright", job.way.frames]] * (job.way.upright and job.media is not None)
    return [items, job.model.identity, job.width or 1, job.dtype, *way]


def _modality(item: Any) -> str | None:
    if isinstance(item, str):
        return "text"
    return "image" if hasattr(item, "getbands") else None


def _any_image() -> Any:
    from PIL import Image

    return Image.linear_gradient("L").convert("RGB")


def _first(chain: Chain[ItemPart], decoder: Decoder | None = None) -> Any:
    """The first item that can be read. Where there is none at all, a text stands in."""
    fault = None
    for part in chain.parts:
        for start in range(0, part.rows, _LOOKED_AT):
            for row in part.items(np.arange(start, min(start + _LOOKED_AT, part.rows))):
                if isinstance(row, Unreadable):
                    fault = fault or row.reason
                elif (cell := next((one for one in row if one is not None), None)) is None:
                    continue
                elif decoder is None or not isinstance(cell, Encoded):
                    return cell
                elif not cell.hidden:
                    try:
                        with cell.opened(decoder.what) as file:
                            return decoder(file, 1, lambda picture: picture)[0][0]
                    except UnreadableError as error:
                        fault = fault or str(error)
    if fault:
        raise InputError(f"none of the {chain.rows:,} items can be read: {fault}")
    return _any_image() if decoder and decoder.way.upright else _ANY_TEXT
