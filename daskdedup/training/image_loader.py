"""From an ImageNet-style tree, or an archive of one, to a loader in one call."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from daskdedup.errors import InputError
from daskdedup.training.images import ImageFolder, Transform
from daskdedup.training.loader import EpochLoader
from daskdedup.training.presets import make_loader
from daskdedup.training.sampler import StreamSampler
from daskdedup.training.staging import stage_archive

if TYPE_CHECKING:
    from daskdedup.training.images import Subset


def make_image_loader(
    root: str | os.PathLike[str] | None,
    batch_size: int,
    *,
    train: bool = True,
    split: str | None = None,
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    loader: Callable[[str], Any] | None = None,
    subset: Subset | None = None,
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
            # The last lone folder may be the one that holds the classes, or the images.
            place = folder.relative_to(tree).as_posix()
            raise InputError(
                f"no folder {split!r} was found in {tree}: say where the splits lie with "
                f"subfolder=, or name another with split=. If the archive has no splits, give "
                f"split={place!r}"
            )
        folder = inner[0]
    return folder


def _to_tensor(image: Any) -> Any:
    """Turn a Pillow image of any number of bands into a float tensor, and pass anything else."""
    if not hasattr(image, "getbands"):
        return image
    pixels = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
