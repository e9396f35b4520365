"""Records that can be matched to a run's rows only by position."""

import json
import shutil
import warnings

import numpy as np
import pytest

import daskdedup
from daskdedup import InputError
from tests.cases import write_parquet
from tests.models import write_jsonl

# Rows 0 to 3 are one record.
VECTORS = np.eye(12)[[0, 0, 0, 0, *range(4, 12)]]
TEXTS = np.array([f"text {row}" for row in VECTORS.argmax(axis=1)])
KEPT = ["text 0", *TEXTS[4:]]
SHARDS = np.arange(12).reshape(3, 4)


@pytest.fixture
def export(run, client, tmp_path):
    """Deduplicates the folder `emb`, and gives a function that exports the texts of some files."""
    for name in "emb", "docs":
        (tmp_path / name).mkdir()
    for n, rows in enumerate(SHARDS):
        write_jsonl(tmp_path / f"docs/part_{n}.jsonl", text=TEXTS[rows])
    runs = []

    def call(*names):
        runs[:] = runs or [run(daskdedup.read(tmp_path / "emb").dedup(keep="first"))]
        out, source = tmp_path / "out.jsonl", [tmp_path / name for name in names]
        runs[0].select().export(out, dataset=source, client=client, progress=False)
        return [json.loads(line)["text"] for line in out.read_text().splitlines()]

    return call


@pytest.mark.parametrize("ids", ["_curator_dedup_id", pytest.param("id", marks=pytest.mark.system)])
def test_embeddings_read_out_of_the_order_of_their_ids_are_refused(export, tmp_path, ids):
    for name, rows in zip("cab", SHARDS, strict=True):
        write_parquet(tmp_path / f"emb/{name}.parquet", VECTORS[rows], **{ids: rows})
    with pytest.raises(InputError, match=f'another order.* ids in "{ids}" number the records'):
        export("docs")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["docs", "emb"]
    with pytest.warns(RuntimeWarning, match="by position"):
        assert sorted(export(*(f"docs/part_{n}.jsonl" for n in (1, 2, 0)))) == sorted(KEPT)


@pytest.mark.system
def test_vectors_alone_give_a_warning_and_their_numbered_files_an_order(export, tmp_path):
    for n, rows in enumerate(SHARDS):
        np.save(tmp_path / f"emb/vectors-{n:03}.npy", VECTORS[rows])
    with pytest.warns(RuntimeWarning, match="nothing shows that they are in the same order"):
        assert export("docs") == KEPT
    with pytest.raises(InputError, match=r"part_2\.jsonl comes where the run read \S+001\.npy"):
        export(*(f"docs/part_{n}.jsonl" for n in (0, 2, 1)))


@pytest.mark.system
def test_a_column_on_both_sides_shows_the_order_however_it_is_split(export, tmp_path):
    write_parquet(tmp_path / "emb/all.parquet", VECTORS, text=TEXTS, n=range(12))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert export("docs") == KEPT
    write_jsonl(tmp_path / "swapped.jsonl", n=range(12), text=TEXTS[[*range(10), 11, 10]])
    with pytest.raises(InputError, match='"text" has the same values in another order'):
        export("swapped.jsonl")
    write_jsonl(tmp_path / "edited.jsonl", n=range(12), text=np.char.upper(TEXTS))
    with pytest.warns(RuntimeWarning, match="nothing shows"):
        assert export("edited.jsonl") == list(map(str.upper, KEPT))


@pytest.mark.system
def test_a_copy_of_a_table_that_is_gone_needs_no_warning(export, tmp_path):
    source = write_jsonl(tmp_path / "emb/in.jsonl", text=TEXTS, embedding=VECTORS.tolist())
    export("emb")
    shutil.move(source, tmp_path / "moved.jsonl")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert export("moved.jsonl") == KEPT
