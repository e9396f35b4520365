"""Raw input made ready to embed: its items opened, its model found, and its vectors' shape learnt.

The readers are imported only when there is something to embed, since they need Arrow.
"""

import uuid
from dataclasses import dataclass
from typing import Any

from daskdedup.embedding.encoder import first_field
from daskdedup.embedding.models import Model, find_model, inference
from daskdedup.errors import InputError
from daskdedup.formats.raw import is_image_folder
from daskdedup.formats.registry import ARRAY_SUFFIXES
from daskdedup.ingest.input import Input
from daskdedup.ingest.source import Source, with_ids
from daskdedup.paths import lies_in
from daskdedup.store.folder import Folder

#: The precisions in which a model's vectors can be stored.
DTYPES = ("float32", "float16")
_ANY_TEXT = "a text"
_ONLY_VECTORS = (".npy", *ARRAY_SUFFIXES, ".zarr")


@dataclass(frozen=True, kw_only=True)
class Job(Source):
    """A source whose parts hold items, with the model that will turn them into its vectors."""

    embedder: Model
    textual: bool
    #: The columns or keys to embed, if any are named. The model's vectors for them are joined.
    text: tuple[str, ...]
    batch_size: int | None

    def require_outside(self, out: Folder) -> None:
        """Refuse an output folder inside an image folder, where it would count as a class."""
        root = self.records and self.records.root
        if root and lies_in(out.path, root):
            raise InputError(
                f"{out.path} would be a class of the image folder {root}: put it outside"
            )


def open_job(given: Input) -> Job:
    items = _open_items(given)
    text = tuple(items.records.text) if items.records else given.text
    own, textual = callable(given.model), text or (items.records and items.records.kind == "table")
    # A named model takes any text; a function of the user's may know only the input's.
    sample = _ANY_TEXT if textual and (given.dim or not own) else _first(items)
    modality = _modality(sample if own else first_field(sample))
    model = find_model(given.model, modality, given.version)
    if (width := given.dim) is None and items.rows:
        encoder = model.encoder("cpu")
        with inference():
            width = encoder([encoder.prepare(sample)]).shape[1]
    width = width or 1
    # A finished store holds a hash of this, by which a rerun knows that it has nothing to do.
    identity: Any = [items.identity, model.identity, width, given.dtype]
    if items.identity is None or model.identity is None:
        identity = uuid.uuid4().hex
    made = {"width": width * max(1, len(text)), "dtype": given.dtype, "model": model.name}
    job = Job(
        **{**vars(items), **made, "identity": identity},
        embedder=model,
        textual=modality == "text",
        text=text,
        batch_size=given.batch_size,
    )
    return with_ids(job, given.ids, given.ids_file)


def _open_items(given: Input) -> Source:
    from daskdedup.embedding import items

    if not (paths := given.paths):
        return items.open_dataset(given.data, given.text, given.version)
    if given.text or not any(map(is_image_folder, paths)):
        try:
            return items.open_texts(paths, given.text)
        except InputError:
            if not all(path.lower().endswith(_ONLY_VECTORS) for path in paths):
                raise
        raise InputError(
            f"{paths[0]} is of a format for vectors, so there is nothing to embed: "
            "give it to dedup without --text and --model, or in Python to read"
        )
    if len(paths) > 1:
        raise InputError(
            f"{len(paths)} inputs were given, and an image folder comes alone: "
            "give the folder above them, or embed each into its own store"
        )
    return items.open_images(paths[0])


def _modality(item: Any) -> str | None:
    if isinstance(item, str):
        return "text"
    return "image" if hasattr(item, "getbands") else None


def _first(items: Source) -> Any:
    """The first item that can be read. Where there is none at all, a text stands in."""
    from daskdedup.embedding.items import Unreadable

    fault = None
    for part in items.chain.parts:
        for row in part.items(0, part.rows):
            if isinstance(row, Unreadable):
                fault = fault or row.reason
            elif found := [cell for cell in row if cell is not None]:
                return found[0]
    if fault:
        raise InputError(f"none of the {items.rows:,} items can be read: {fault}")
    return _ANY_TEXT
