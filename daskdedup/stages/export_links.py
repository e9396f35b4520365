"""Exporting an image folder as symbolic links."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial

from daskdedup.errors import InputError
from daskdedup.stages.export_chosen import FILES, Chosen, write_files
from daskdedup.stages.stage import Facts, Runner
from daskdedup.store.folder import Folder
from daskdedup.store.records import read_table
from daskdedup.store.units import Output

#: The chosen rows' column of paths under the image folder, as the file system's bytes.
PATH = "path"


def export_links(runner: Runner, chosen: Chosen, root: str, classes: Sequence[str]) -> Folder:
    """Every class keeps its folder, even if empty, so that labels keep their numbers."""
    works = [partial(_link, chosen, root, span) for span in chosen.layout.spans()]
    folder = write_files(runner, [root, chosen.digest], works)
    for name in ("", *classes):
        os.makedirs(folder.locate(name), exist_ok=True)
    return folder


def _link(chosen: Chosen, root: str, span: range, output: Output) -> Facts:
    folder, made = output.folder / FILES, set()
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
    return {"sizes": {}}
