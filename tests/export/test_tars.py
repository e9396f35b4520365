import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from webdataset.tariterators import group_by_keys, tar_file_expander

import daskdedup
from daskdedup import InputError
from tests import media
from tests.export.exporting import dedup, pick, sample, write_tar
from tests.models import hashed
from tests.tuning import Tuning

ROWS = 1100  # Two blocks.
# Some names are too long for a plain tar header.
KEYS = [f"{'long' * 40 * (row % 50 == 0)}v1.0/{row:05}" for row in range(ROWS)]


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("tars")
    order = [KEYS[row] for row in np.random.default_rng(0).permutation(ROWS)]
    (tars := folder / "tars").mkdir()
    write_tar(tars / "00.tar", order[:400])
    write_tar(tars / "01.tar", [])
    write_tar(tars / "02.tar", [*order[400:650], "unknown"], "w:gz")
    with pa.output_stream(tars / "03.tar", "zstd") as stream:
        stream.write(write_tar(folder / "plain", order[650:]).read_bytes())
    (tars / "00.parquet").touch()
    return *dedup(folder / "run", client, rows=ROWS, ids=KEYS), tars, order


@pytest.fixture
def export(made, client, tmp_path):
    def call(source=made[2], run=made[0], **options):
        """Each new tar's samples, as the webdataset library reads them."""
        out, found = tmp_path / "out", {}
        with Tuning() as tune:
            tune(bucket_rows=400, join_block_rows=128)
            run.select().export(out, dataset=source, client=client, progress=False, **options)
        for path in sorted(out.glob("*.tar")):
            with open(path, "rb") as stream:
                opened = [{"url": str(path), "stream": stream}]
                found[path.name] = list(group_by_keys(tar_file_expander(opened)))
        assert json.loads((out / "sizes.json").read_text()) == {n: len(s) for n, s in found.items()}
        assert sorted(os.listdir(out)) == [*found, "sizes.json"]
        return list(found.values())

    return call


@pytest.mark.parametrize("shards", [None, 1, 7])
def test_tars_of_equal_count_hold_exactly_the_kept_samples(made, export, capsys, shards):
    _, found, _, order = made
    tars, kept = export(shards=shards), set(pick(KEYS, found["keep"]))
    assert len(tars) == (shards or -(-len(kept) // 450))  # The fullest tar has 450.
    assert max(map(len, tars)) - min(map(len, tars)) <= 1
    samples = [one for tar in tars for one in tar]
    assert [one["__key__"] for one in samples] == [key for key in order if key in kept]
    for one in samples:
        assert {k: v for k, v in one.items() if k[0] != "_"} == sample(one["__key__"])
    assert "1 samples have keys that the run never saw" in capsys.readouterr().err


def test_removed_samples_gain_what_they_matched(made, export, tmp_path):
    found = made[1]
    (tar,) = export(made[2] / "{00..03}.tar", rows="removed", shards=1)
    matched = {one["__key__"]: json.loads(one["dedup.json"])["duplicate_of_id"] for one in tar}
    assert matched == {KEYS[r]: KEYS[of] for r, of in enumerate(found["duplicate_of"]) if of >= 0}
    listed = subprocess.run(
        ["tar", "tf", tmp_path / "out/00000.tar"], capture_output=True, check=True
    )
    assert (len(listed.stdout.splitlines()), listed.stderr) == (3 * len(tar), b"")


@pytest.mark.parametrize("ids", [range(100), [f"{row:04}.jpg" for row in range(100)]])
def test_ids_may_be_numbers_or_file_names(client, export, tmp_path, ids):
    run, found = dedup(tmp_path / "run", client, rows=100, ids=list(ids))
    keys = [f"./{row:04}" for row in range(100)]
    (tar,) = export(write_tar(tmp_path / "in.tar", keys), run)
    assert [one["__key__"] for one in tar] == pick(keys, found["keep"])


def test_only_a_kept_id_must_be_in_a_tar(made, export, tmp_path):
    kept = pick(KEYS, made[1]["keep"])
    with pytest.raises(InputError, match=f"no tar holds 1 of the ids, such as '{kept[5]}'"):
        export(write_tar(tmp_path / "in.tar", kept[:5] + kept[6:]))
    assert os.listdir(tmp_path) == ["in.tar"]
    assert len(export(write_tar(tmp_path / "in.tar", kept))[0]) == len(kept)


@pytest.mark.parametrize("keys", [[KEYS[1]], ["a", "b", "a"], ["a", "a"]])
def test_a_repeated_key_is_refused(made, export, tmp_path, keys):
    with pytest.raises(InputError, match=f"the key '{keys[0]}' is repeated") as caught:
        export([made[2], write_tar(tmp_path / "more.tar", keys)])
    assert "more.tar" in str(caught.value)
    assert os.listdir(tmp_path) == ["more.tar"]


@pytest.mark.parametrize("size", [100, 1024, 5000])
def test_a_tar_cut_short_is_refused(made, export, tmp_path, size):
    (tmp_path / "cut.tar").write_bytes((made[2] / "00.tar").read_bytes()[:size])
    with pytest.raises(InputError, match=r"cut\.tar is not a readable tar file"):
        export(tmp_path / "cut.tar")


def test_an_extension_exports_its_tars_without_the_samples_that_it_skipped(export, run, tmp_path):
    old = media.write_tar(tmp_path / "a.tar", {"1.txt": b"one", "1.cls": b"old", "2.txt": b"two"})
    new = {"3.txt": b"three", "1.txt": b"one", "1.cls": b"new", "4.txt": b"two"}
    new = media.write_tar(tmp_path / "b.tar", new)
    earlier = run(daskdedup.embed(old, hashed, text="txt", version="1").dedup())
    result = run(daskdedup.embed(new, hashed, text="txt", version="1").extend(earlier))
    samples = [one for tar in export(True, result) for one in tar]
    assert [(one["__key__"], one.get("cls")) for one in samples] == [
        ("1", b"old"),
        ("2", None),
        ("3", None),
    ]
