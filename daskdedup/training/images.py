"""Image folders as datasets, and from an ImageNet-style tree to a loader in one call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from daskdedup.errors import InputError
from daskdedup.training.loader import EpochLoader
from daskdedup.training.presets import make_loader
from daskdedup.training.sampler import StreamSampler

if TYPE_CHECKING:
    from daskdedup.pipeline.selection import Selection

    _Subset = str | os.PathLike[str] | Selection | Iterable[str]

_Transform = Callable[[Any], Any]


class ImageFolder(Dataset[tuple[Any, Any]]):
    """Images in one folder a class, with the classes, order and labels of torchvision's.

    An item is `(transform(image), target_transform(label))`, where the image is in RGB, or is
    what `loader(path)` gives. `split` names a subfolder of `root`, such as "train" or "val".

    `subset` is a file with one name or relative path a line, a list of those, or a selection of a
    run over this folder. Items then come in the subset's order, and labels stay those of the whole
    folder. `cache` is a folder that keeps the listing, so that only one process walks the tree.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: _Transform | None = None,
        target_transform: _Transform | None = None,
        loader: Callable[[str], Any] | None = None,
        *,
        split: str | None = None,
        subset: _Subset | None = None,
        cache: str | os.PathLike[str] | None = None,
        allow_empty: bool = False,
    ) -> None:
        # Here and not above, so that a sampler's users do not wait for Arrow.
        from daskdedup.formats.images import decode, list_images

        listing = list_images(_split_folder(root, split), cache=cache, allow_empty=allow_empty)
        if not listing.classes:
            raise InputError(
                f"{listing.root} holds images but no class folders: give the folder above it, "
                "or move each image into a folder named after its class"
            )
        self.root = listing.root
        self.transform, self.target_transform = transform, target_transform
        self.loader = loader or decode
        self.classes = list(listing.classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        #: Each item's label, as int64.
        self.targets = listing.labels()
        self._listing, self._rows = listing, np.arange(len(listing))
        if split not in (None, "train"):
            self._compare_classes(Path(root).expanduser() / "train")
        if subset is not None:
            self._rows = self._subset_rows(subset)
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
        from daskdedup.formats.subsets import find_rows, read_subset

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
            warnings.warn(
                f"{self.root} and {train} differ in class folders such as {odd}, so their labels "
                "disagree: add the missing folders, and pass allow_empty=True",
                stacklevel=3,
            )


class _Samples(Sequence[tuple[str, int]]):
    """A list of a million tuples would be copied, page by page, into each loader worker."""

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


def _split_folder(root: str | os.PathLike[str], split: str | None) -> str | os.PathLike[str]:
    if split is None:
        return root
    parent = Path(root).expanduser()
    if parent.is_dir() and not (parent / split).is_dir():
        names = sorted(path.name for path in parent.iterdir() if path.is_dir())
        raise InputError(f"{parent} has no folder {split!r}: give a split= such as {names[:5]}")
    return parent / split


def make_image_loader(
    root: str | os.PathLike[str] | None,
    batch_size: int,
    *,
    train: bool = True,
    split: str | None = None,
    transform: _Transform | None = None,
    target_transform: _Transform | None = None,
    loader: Callable[[str], Any] | None = None,
    subset: _Subset | None = None,
    cache: str | os.PathLike[str] | None = None,
    allow_empty: bool = False,
    archive: str | os.PathLike[str] | None = None,
    subfolder: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
    drop_last: bool = False,
    **options: Any,
) -> tuple[ImageFolder, EpochLoader, StreamSampler]:
    """This rank's dataset, loader and sampler for `root`/train, or `root`/val if not `train`.

    Training shuffles each epoch. Validation reads each image once, in order, whatever `drop_last`
    says. With no `transform` or `collate_fn`, Pillow images come as float tensors from 0 to 1.
    The transforms, `loader`, `subset`, `cache` and `allow_empty` go to `ImageFolder`.

    `archive` is a tar file of the same tree, which `stage_archive` unpacks to `scratch`; where
    there is no scratch folder, `root` is read in place. `subfolder` says where in the archive the
    splits lie, if more than lone folders lead there. Other options go to `make_loader`.
    """
    split = ("train" if train else "val") if split is None else split
    if archive is not None:
        from daskdedup.training.staging import stage_archive

        if (tree := stage_archive(archive, scratch, subfolder=subfolder or "")) is not None:
            root = _above_split(tree, split) if subfolder is None else tree
    elif scratch is not None or subfolder is not None:
        raise InputError("scratch= and subfolder= are for staging: also give archive=")
    if root is None:
        raise InputError("there is no tree to read: give root, or both archive= and scratch=")
    if transform is None and options.get("collate_fn") is None:
        transform = _to_tensor
    listed: dict[str, Any] = {"subset": subset, "cache": cache, "allow_empty": allow_empty}
    dataset = ImageFolder(root, transform, target_transform, loader, split=split, **listed)
    batches = make_loader(
        dataset, batch_size, train=train, drop_last=drop_last and train, **options
    )
    sampler: Any = batches.sampler
    return dataset, batches, sampler


def _above_split(tree: Path, split: str) -> Path:
    """Go down through lone folders, as in imagenet/061417/train, until `split` is there."""
    folder = tree
    while not (folder / split).is_dir():
        inner = [path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()]
        if len(inner) != 1:
            raise InputError(
                f"no folder {split!r} was found in {tree}: say where the splits lie with "
                "subfolder=, or name another with split="
            )
        folder = inner[0]
    return folder


def _to_tensor(image: Any) -> Any:
    """A user's loader may give an image of one band, or what is no Pillow image at all."""
    if not hasattr(image, "getbands"):
        return image
    pixels = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
