"""Raw input as a source: its items opened, its model found, and the vectors' shape learnt."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskdedup.embedding.origin import Embedded
from daskdedup.errors import InputError
from daskdedup.formats.parts import Chain
from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    from daskdedup.embedding.items import Items

#: The precisions in which a model's vectors can be stored.
DTYPES = ("float32", "float16")
_ANY_TEXT = "a text"
_ONLY_VECTORS = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".zarr")


@dataclass(frozen=True)
class _Unmade:
    """The shape of vectors that no one can read yet."""

    name: str
    rows: int
    width: int
    dtype: str
    cuts: None = None

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        raise InputError(f"{self.name} holds no vectors: embed it first")


@dataclass(frozen=True, eq=False)
class Raw:
    """Either `paths`, which are absolute, or a map-style `dataset`."""

    paths: tuple[str, ...]
    dataset: Any
    model: Any
    text: tuple[str, ...]
    version: str | None
    batch_size: int | None
    dim: int | None
    dtype: str

    def open(self) -> Embedded:
        from daskdedup.embedding import items as formats
        from daskdedup.embedding.models import find_model, first_field, inference
        from daskdedup.embedding.stage import Job, job_key

        items = formats.with_version(self._items(), self.version)
        own, textual = callable(self.model), items.kind == "table" or items.text
        # A named model takes any text; a function of the user's may know only the input's.
        sample = _ANY_TEXT if textual and (self.dim or not own) else _first(items)
        kind = _modality(sample if own else first_field(sample))
        model = find_model(self.model, kind, self.version)
        if (width := self.dim) is None and items.chain.rows:
            encoder = model.encoder("cpu")
            with inference():
                width = encoder([encoder.prepare(sample)]).shape[1]
        width = width or 1
        key = job_key(items, model, width, self.dtype)
        job = Job(items, model, kind == "text", width, self.dtype, self.batch_size, key)
        shape = width * job.columns, self.dtype
        return Embedded(
            Chain(tuple(_Unmade(part.name, part.rows, *shape) for part in items.chain.parts)),
            *shape,
            {"stamps": list(items.stamps), "embedded": key},
            items.found,
            table=items.table,
            model=model.name,
            records=items.records,
            warnings=items.warnings,
            job=job,
        )

    def _items(self) -> "Items":
        from daskdedup.embedding import items
        from daskdedup.formats import raw

        if not self.paths:
            return items.open_dataset(self.dataset, self.text)
        if self.text or not any(map(raw.is_image_folder, self.paths)):
            try:
                return items.open_texts(self.paths, self.text)
            except InputError:
                if not all(path.lower().endswith(_ONLY_VECTORS) for path in self.paths):
                    raise
            raise InputError(
                f"{self.paths[0]} is of a format for vectors, so there is nothing to embed: "
                "give it to dedup without --text and --model, or in Python to read"
            )
        if len(self.paths) > 1:
            raise InputError(
                f"{len(self.paths)} inputs were given, and an image folder comes alone: "
                "give the folder above them, or embed each into its own store"
            )
        return items.open_images(self.paths[0])


def _modality(item: Any) -> str | None:
    if isinstance(item, str):
        return "text"
    return "image" if hasattr(item, "getbands") else None


def _first(items: "Items") -> Any:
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
        raise InputError(f"none of the {items.chain.rows:,} items can be read: {fault}")
    return _ANY_TEXT
