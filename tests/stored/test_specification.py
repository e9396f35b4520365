"""docs/run-folder.md and the stored folders keep up with what the code writes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import daskdedup
from daskdedup.stages import neighbors_files
from daskdedup.training import checkpoint
from tests.cases import embeddings
from tests.stored.make import KINDS

STORED = Path(__file__).parent
PAGE = STORED.parents[1] / "docs/run-folder.md"
FORMATS = {kind: version for kind, (version, _) in KINDS.items()}
FORMATS |= {"checkpoints": checkpoint.FORMAT, "neighbor-plan": neighbors_files.FORMAT}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_so_far_has_a_stored_example(kind):
    stored = {path.name for path in (STORED / kind).iterdir()}
    assert stored == {f"format-{version + 1}" for version in range(FORMATS[kind])}


def keys(value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from () if key in ("seconds", "metadata") else keys(inner)
    for inner in value if isinstance(value, list) else ():
        yield from keys(inner)


def test_the_page_names_every_key_of_a_manifest(client):
    vectors, where = embeddings(60), {"client": client, "progress": False}
    np.save("in.npy", vectors[:40])
    first = daskdedup.read("in.npy").against(vectors[:1]).prune(0.9).dedup(count=30)
    daskdedup.read(vectors[40:]).extend(first.run("first", **where)).run("second", **where)
    daskdedup.read("store", on_invalid="drop").dedup(search="probe").run("third", **where)
    named = set(re.findall(r"`(\w+)`", PAGE.read_text("utf-8")))
    for run in "run", "first", "second", "third":
        assert set(keys(json.loads(Path(run, "manifest.json").read_text()))) - named == set()
