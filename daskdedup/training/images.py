"""Image folders as datasets."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from daskdedup.errors import InputError, warn
from daskdedup.formats.records import Media

if TYPE_CHECKING:
    from daskdedup.pipeline.selection import Selection

    Subset = str | os.PathLike[str] | Selection | Iterable[str]

Transform = Callable[[Any], Any]


class ImageFolder(Dataset[tuple[Any, Any]]):
    """Images in one folder a class, with the classes, order and labels of torchvision's.

    An item is `(transform(image), target_transform(label))`, where the image is in RGB, or is
    what `loader(path)` gives. `split` names a subfolder of `root`, such as "train" or "val".
    A folder with no class folders is one class.

    `subset` is a file with one name or relative path a line, a list of those, or a selection of a
    run over this folder. Items then come in the subset's order, and labels stay those of the whole
    folder. `cache` is a folder that keeps the listing, so that only one process walks the tree.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] | None = None,
        *,
        split: str | None = None,
        subset: Subset | None = None,
        cache: str | os.PathLike[str] | None = None,
        allow_empty: bool = False,
    ) -> None:
        # Here and not above, so that a sampler's users do not wait for Arrow.
        from daskdedup.formats.images.decoding import decode
        from daskdedup.formats.images.listing import list_images

        folder, media = _split_folder(root, split), _listed_as(subset)
        listing = list_images(folder, cache=cache, allow_empty=allow_empty, media=media)
        self.root = listing.root
        self.transform, self.target_transform = transform, target_transform
        self.loader = loader or decode
        self.classes = list(listing.classes or [os.path.basename(listing.root)])
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        #: Each item's label, as int64.
        self.targets = listing.labels() + (not listing.classes)
        self._listing, self._rows = listing, np.arange(len(listing))
        if split not in (None, "train") and listing.classes:
            self._compare_classes(Path(root).expanduser() / "train")
        if subset is not None:
            rows = self._subset_rows(subset)
            self._rows = rows[self.targets[rows] >= 0]  # Images beside class folders have no label.
            self.targets = self.targets[self._rows]
            vars(self).pop("ids", None)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        image = self.loader(path)
        return (
            image if self.transform is None else self.transform(image),
            label if self.target_transform is None else self.target_transform(label),
        )

    def __repr__(self) -> str:
        return f"<ImageFolder {self.root}: {len(self):,} images, {len(self.classes):,} classes>"

    @property
    def samples(self) -> Sequence[tuple[str, int]]:
        """Each item's path and label, made on demand. `imgs` is the same."""
        return _Samples(self)

    imgs = samples

    @cached_property
    def ids(self) -> NDArray[Any]:
        """Each item's path from `root`, with forward slashes: its id in a run."""
        return np.array(self._listing.ids().take(self._rows).to_pylist(), np.dtypes.StringDType())

    @cached_property
    def target_indices(self) -> list[NDArray[np.int64]]:
        """For each label, the indices of its items, ascending."""
        ends = np.cumsum(np.bincount(self.targets, minlength=len(self.classes)))
        return np.split(np.argsort(self.targets, kind="stable"), ends[:-1])

    def _subset_rows(self, subset: Any) -> NDArray[np.int64]:
        from daskdedup.formats.images.subsets import find_rows, read_subset

        if isinstance(subset, str | os.PathLike):
            return read_subset(self._listing, subset)
        if hasattr(subset, "stream"):
            rows: NDArray[np.int64] = subset.stream(self).to_numpy()
            return rows
        names = list(subset) if isinstance(subset, Iterable) else [subset]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise InputError(
                f"subset is a {type(subset).__name__} that holds no names: give a file of names, "
                "a list of them, or run.select()"
            )
        names = sorted(names) if isinstance(subset, set | frozenset) else names  # as on all ranks
        return find_rows(self._listing, enumerate(map(os.fspath, names)), "subset", "item")

    def _compare_classes(self, train: Path) -> None:
        if not train.is_dir():
            return
        trained = sorted(entry.name for entry in os.scandir(train) if entry.is_dir())
        if trained[: len(self.classes)] != self.classes:
            odd = sorted(set(trained) ^ set(self.classes))[:3]
            warn(
                f"{self.root} and {train} differ in class folders such as {odd}, so their labels "
                "disagree: add the missing folders, and pass allow_empty=True",
                UserWarning,
                stacklevel=3,
            )


class _Samples(Sequence[tuple[str, int]]):
    """Each image's path and label, made on demand.

    A list of a million tuples would be copied, page by page, into each loader worker.
    """

    def __init__(self, dataset: ImageFolder) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        dataset = self._dataset
        return dataset._listing.path(int(dataset._rows[index])), int(dataset.targets[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def _listed_as(subset: Any) -> Media:
    """A run that looked for copies has also the images that torchvision passes over."""
    selected = getattr(subset, "_selected", None)
    records = selected.result.manifest.source.records if selected is not None else None
    own = records and records.media
    return own if own and own.column is None else Media("image")


def _split_folder(root: str | os.PathLike[str], split: str | None) -> str | os.PathLike[str]:
    if split is None:
        return root
    parent = Path(root).expanduser()
    if parent.is_dir() and not (parent / split).is_dir():
        names = sorted(path.name for path in parent.iterdir() if path.is_dir())
        raise InputError(
            f"{parent} has no folder {split!r}: give a split= such as {names[:5]}, "
            'or split="." if those are the classes'
        )
    return parent / split
