"""Whether an `embed` takes a source's images or clips, and which."""

from collections.abc import Collection

from msgspec import structs

from daskdedup.embedding.models import IMAGE_COPIES, MINHASH
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.formats import lists, naming, tars
from daskdedup.formats.media import columns
from daskdedup.formats.media.finding import media_of
from daskdedup.formats.media.folder import PATH
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import Chain, TablePart
from daskdedup.formats.records import Media
from daskdedup.formats.text_columns import text_columns
from daskdedup.ingest.input import Recipe
from daskdedup.ingest.source import Source

# A column with no more words than this in a cell holds labels or names, and no texts.
_LABEL_WORDS = 2


def choose_media(
    source: Source, recipe: Recipe, precedent: Precedent | None, assigned: Collection[str] = ()
) -> Media | None:
    """The media that are named, or else the source's own. None stands for texts or a dataset."""
    named, own = recipe.media, source.records and source.records.content
    if recipe.text:
        return None
    if named and named.column in assigned:
        return structs.replace(named, base=(source.records and source.records.root) or None)
    if own and own.column is None:
        if not source.itemised:
            raise InputError(
                f"to embed the {own.kind}s of a run or a store with another model, "
                "give their folder instead"
            )
        if named and named.column != PATH:
            raise InputError(
                f'the input is a folder, whose {own.kind}s are in no column "{named.column}": '
                f"leave out {named.kind}= (--{named.kind})"
            )
        return own
    if source.itemised or source.table is None or not source.rows:
        if named and source.rows:
            raise InputError(f"{named.kind}= names a column of a table, and the input is none")
        return named
    part = source.table.chain.parts[0]
    if (found := named or own or _unnamed(part, recipe, precedent, assigned)) is None:
        return None
    name = with_column(part, found.column or "")[1]
    base = found.base or columns.find_base(columns.first_cells(part, name), part.name)
    return Media(found.kind, name, base)


def _unnamed(
    part: TablePart, recipe: Recipe, precedent: Precedent | None, assigned: Collection[str]
) -> Media | None:
    earlier = precedent.records if precedent else None
    like = earlier and earlier.content
    if like and like.column in part.schema.names:
        return Media(like.kind, like.column)
    if recipe.model == MINHASH or recipe.long or recipe.roles or "text" in assigned:
        return None
    if earlier and earlier.text:
        return None
    if not like and recipe.model != IMAGE_COPIES and _has_prose(part):
        return None
    if (found := media_of(part)) is None and (like or recipe.model == IMAGE_COPIES):
        raise InputError(
            f"{part.name} has no clear column of images or clips: choose with image= or video= "
            f"(--image, --video) from {naming.shown(part.schema.names)}"
        )
    return found


def _has_prose(part: TablePart) -> bool:
    """Whether it has one clear column of texts, which come first where nothing is named."""
    if tars.KEY in part.schema.names or lists.is_listed(part):
        return False
    try:
        (name,) = text_columns(part, ())
    except InputError:
        return False
    cells = [cell for cell in columns.first_cells(part, name) if cell]
    labels = all(
        isinstance(c, str) and c.isascii() and len(c.split()) <= _LABEL_WORDS for c in cells
    )
    return naming.folded(name) in ("text", "caption") or not labels


def media_items(source: Source, media: Media) -> Chain[columns.MediaColumn]:
    """The source's rows as their images or clips."""
    if media.column is None or source.table is None:
        return source.chain
    return Chain(tuple(columns.as_media(part, media) for part in source.table.chain.parts))
