"""Exporting a folder of images or clips, as symbolic links or as copies."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from functools import partial

from daskdedup.atomic import building
from daskdedup.errors import InputError, warn
from daskdedup.execute.stage import Runner
from daskdedup.execute.tasks import Unit
from daskdedup.export.chosen import FILES, Chosen
from daskdedup.formats.images.listing import Listing
from daskdedup.formats.media_names import is_hidden_folder, kind_of, spelled
from daskdedup.store.folder import Folder
from daskdedup.store.records import read_table

#: The chosen rows' column of paths under the image folder, as the file system's bytes.
PATH = "path"
# The files that one unit carries over.
_UNIT_FILES = 4096


def shown_classes(listing: Listing) -> list[str]:
    return [name for name in listing.classes if not is_hidden_folder(name)]


def export_links(
    runner: Runner, chosen: Chosen, listing: Listing, copy: bool, others: bool
) -> Folder:
    """Link the chosen files. An empty class keeps its folder, so that labels do not shift.

    A caption or a label beside a file goes with it. With `others`, so do the images and clips that
    the run did not compare.
    """
    folder = runner.stage("write", listing.root, chosen.digest, copy).folder / FILES
    place = partial(_place, listing.root, folder, copy)
    # No done-marks: a file that exists is its own, and costs no more to find than to check.
    _run(runner, (partial(_chosen, chosen, span, place) for span in chosen.layout.spans()))
    carried, passed = _carried(listing, folder, others)
    batches = (carried[at : at + _UNIT_FILES] for at in range(0, len(carried), _UNIT_FILES))
    _run(runner, (partial(place, batch) for batch in batches))
    for name in ("", *shown_classes(listing)):
        os.makedirs(folder.locate(name), exist_ok=True)
    if copy:
        folder.sweep()
    if passed and others:
        warn(
            f"{len(passed):,} {'file belongs' if len(passed) == 1 else 'files belong'} to no one "
            f"image, such as {spelled(passed[0])}: left out",
            line=True,
        )
    return folder


def _run(runner: Runner, works: Iterable["partial[None]"]) -> None:
    if units := [Unit(number, work) for number, work in enumerate(works)]:
        for _ in runner.each("link", units):
            pass


def _carried(listing: Listing, folder: Folder, others: bool) -> tuple[list[str], list[str]]:
    """Of the files that are no rows, those to export, and those that belong to no image."""
    names = list(map(os.fsdecode, listing.others.to_pylist()))
    media, rest = [name for name in names if kind_of(name)], [n for n in names if not kind_of(n)]
    # Both `a.txt` and `a.jpg.txt` belong to `a.jpg`.
    stems = {os.path.splitext(name)[0] for name in rest}
    known, present, uncompared = set(), set(), set(media)
    for name in (*map(os.fsdecode, listing.names.to_pylist()), *media) if rest else ():
        own = stems & {name, os.path.splitext(name)[0]}
        known |= own
        if own and (os.path.lexists(folder.locate(name)) or (others and name in uncompared)):
            present |= own
    beside = [name for name in rest if os.path.splitext(name)[0] in present]
    return media * others + beside, [n for n in rest if os.path.splitext(n)[0] not in known]


def _chosen(chosen: Chosen, span: range, place: "partial[None]") -> None:
    for block in span:
        place(map(os.fsdecode, read_table(chosen.folder, block)[PATH].to_pylist()))


def _place(root: str, folder: Folder, copy: bool, names: Iterable[str]) -> None:
    made = set()
    for name in names:
        source, target = os.path.join(root, name), folder.locate(name)
        if (parent := os.path.dirname(target)) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        (_copy if copy else _link)(source, target)


def _link(source: str, target: str) -> None:
    try:
        with contextlib.suppress(FileExistsError):
            os.symlink(source, target)
    except PermissionError as error:
        raise InputError(
            f"{os.path.dirname(target)} takes no symbolic link ({error.strerror}): "
            "give copy=True (--copy), or export to another disk"
        ) from None


def _copy(source: str, target: str) -> None:
    if os.path.exists(target):
        return
    try:
        with building(target) as path:
            shutil.copy2(source, path)
    except (FileNotFoundError, shutil.SpecialFileError):
        raise InputError(f"{spelled(source)} is missing, or is no plain file") from None
