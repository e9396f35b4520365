"""Exporting an image folder as symbolic links."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial

from daskdedup.errors import InputError
from daskdedup.execute.stage import Runner
from daskdedup.execute.tasks import Unit, run_units
from daskdedup.export.chosen import FILES, Chosen
from daskdedup.store.folder import Folder
from daskdedup.store.records import read_table

#: The chosen rows' column of paths under the image folder, as the file system's bytes.
PATH = "path"


def export_links(runner: Runner, chosen: Chosen, root: str, classes: Sequence[str]) -> Folder:
    """Link the chosen images. An empty class keeps its folder, so that labels do not shift."""
    folder = runner.stage("write", root, chosen.digest).folder / FILES
    # No done-marks: a link that exists is its own, and costs no more to find than to check.
    spans = enumerate(chosen.layout.spans())
    units = [Unit(number, partial(_link, chosen, root, span, folder)) for number, span in spans]
    with runner.progress.stage("link", len(units)) as advance:
        for _ in run_units(runner.cluster, "link", units):
            advance(1)
    for name in ("", *classes):
        os.makedirs(folder.locate(name), exist_ok=True)
    return folder


def _link(chosen: Chosen, root: str, span: range, folder: Folder) -> None:
    made = set()
    for block in span:
        for name in map(os.fsdecode, read_table(chosen.folder, block)[PATH].to_pylist()):
            link = folder.locate(name)
            if (parent := os.path.dirname(link)) not in made:
                os.makedirs(parent, exist_ok=True)
                made.add(parent)
            try:
                with contextlib.suppress(FileExistsError):
                    os.symlink(os.path.join(root, name), link)
            except PermissionError as error:
                raise InputError(
                    f"{parent} takes no symbolic link ({error.strerror}): export to another disk"
                ) from None
