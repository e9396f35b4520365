"""Folders that an earlier version wrote. The answers follow by hand from `make.ROWS`."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from crc32c import crc32c

import daskdedup
from daskdedup import streams
from daskdedup.training import RecordDataset
from tests.cases import decisions, snapshot
from tests.stored.make import ROWS, table_of

IDS = ["007", "7", "café", "a b", "e", "f", "g", "h", "i", "j"]
VECTORS = np.array([row[3] for row in ROWS], np.float16)
PARTNERS = [1, -1, 1, -1, -1, 4, -1, -1, -1, 2]
SCORES = np.float32([1, np.nan, 24 / 25, np.nan, np.nan, 12 / 13, *[np.nan] * 3, 117 / 125])


def kept(selection):
    return list(selection.stream())


def test_the_run_is_whole_and_gives_its_summary(call):
    status = json.loads(call("status run --verify --json"))
    expected = {"state": "complete", "damaged": [], "rows": 10, "kept": 4, "removed": 6}
    expected |= {"invalid": 1, "matched": 1, "duplicates": 4, "eps": 0.1, "within": "language"}
    assert {name: status[name] for name in expected} == expected
    assert "keep quality:desc, within language" in call("status run")


def test_damage_to_the_run_is_found(call):
    (chunk,) = Path("run").glob("stages/merge-*/score/c.0")
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    assert f"{chunk} fails its checksum" in call("status run --verify", 1)


def test_the_run_gives_its_vectors_to_daskdedup_and_to_plain_zarr():
    run = daskdedup.open_run("run")
    np.testing.assert_array_equal(run.vectors.compute(), VECTORS, strict=True)
    path = json.loads(Path("run/manifest.json").read_text())["vectors"]["path"]
    np.testing.assert_array_equal(zarr.open("run", mode="r")[path][:], VECTORS, strict=True)
    found, seen = decisions(run), [0, 1, 2, 3, 4, 5, 8, 9]
    own, rows = run.centroids[found["cluster"][seen].astype(int)], VECTORS[seen].astype(float)
    cosines = (own * rows).sum(1) / np.linalg.norm(own, axis=1) / np.linalg.norm(rows, axis=1)
    np.testing.assert_allclose(found["distance"][seen], 1 - cosines, atol=1e-6)


@pytest.mark.parametrize(
    ("choice", "rows"),
    [
        ({}, [1, 3, 4, 8]),
        ({"eps": 0.05}, [1, 3, 4, 5, 8, 9]),
        ({"eps": 0}, [1, 2, 3, 4, 5, 8, 9]),
        ({"count": 5}, [1, 3, 4, 5, 8]),
        ({"fraction": 0.8}, [0, 1, 2, 3, 4, 5, 8, 9]),
    ],
)
def test_the_run_streams_each_selection(choice, rows):
    assert kept(daskdedup.open_run("run").select(**choice)) == rows


def test_the_run_exports_its_decisions(call):
    found = decisions(daskdedup.open_run("run"))
    assert (found["id"].tolist(), found["duplicate_of"].tolist()) == (IDS, PARTNERS)
    np.testing.assert_array_equal(found["score"], SCORES)
    match = [found[name][7] for name in ("reference_row", "reference_score")]
    assert match == [1, 1]
    call("export run removed.txt --rows removed")
    assert Path("removed.txt").read_bytes() == "007\ncafé\nf\ng\nh\nj\n".encode()


def test_the_run_exports_records_by_id_though_its_input_is_gone(call):
    pq.write_table(table_of(ROWS[::-1]), "records.parquet")
    call("export run clean.parquet --dataset records.parquet")
    assert sorted(pq.read_table("clean.parquet")["id"].to_pylist()) == ["7", "a b", "e", "i"]


def test_the_run_has_a_report(call):
    call("report run")
    assert "café" in Path("run/report.html").read_text("utf-8")


def test_the_run_gives_its_groups_and_their_weights():
    selection = daskdedup.open_run("run").select()
    groups = {row: sorted(members) for row, members in selection.groups()}
    assert groups == {1: [0, 1, 2, 9], 3: [3], 4: [4, 5], 8: [8]}
    assert selection.weights().tolist() == [0.25, 0.25, 0.25, 1, 0.5, 0.5, 0, 0, 1, 0.25]


def test_the_run_is_extended_within_its_labels_and_left_alone(client):
    new = [
        ("007", "en", 5, [1, 0, 0, 0]),  # seen before
        ("k", "fr", 99, [0, 0, 2, 0]),  # row 4, which stays whatever its quality
        ("l", "a longer label", 1, [0, 0, 1, 0]),
        ("m", "en", 1, [0, 0, 0, 3]),  # row 8
    ]
    pq.write_table(table_of(new), "new.parquet")
    before = snapshot("run")
    pipeline = daskdedup.read("new.parquet", ids="id").extend("run")
    run = pipeline.run("more", client=client, progress=False)
    found = decisions(run)
    assert found["id"].tolist() == [*IDS, "k", "l", "m"]
    assert found["duplicate_of"].tolist() == [*PARTNERS, 4, -1, 8]
    assert kept(run.select()) == [1, 3, 4, 8, 11]
    assert snapshot("run") == before


def test_the_runs_kept_rows_are_a_reference(client):
    pipeline = daskdedup.read(VECTORS[[8, 7, 9, 4]]).against("run", eps=0.01)
    run = pipeline.run("held", client=client, progress=False)
    assert kept(run.select()) == [1, 2]
    assert decisions(run)["reference_row"][[0, 3]].tolist() == [8, 4]


def test_a_new_run_replaces_the_result_in_the_folder(client, call):
    pipeline = daskdedup.read(VECTORS[:4]).dedup(eps=0, keep="first")
    assert kept(pipeline.run("run", client=client, progress=False).select()) == [0, 2]
    assert "Every chunk is whole" in call("status run --verify")


def test_keys_and_files_that_a_later_release_adds_are_passed_over(call):
    manifest = json.loads(Path("run/manifest.json").read_text())
    del manifest["checksum"]
    dedup = manifest["dedups"][0]
    manifest["later"] = dedup["later"] = {"any": "thing"}
    dedup["arrays"]["later"] = dedup["arrays"]["score"]
    manifest["checksum"] = crc32c(json.dumps(manifest).encode())
    Path("run/manifest.json").write_text(json.dumps(manifest))
    Path("run/later").write_text("anything")
    pq.write_table(table_of([("k", "fr", 0, [0, 0, 2, 0])]), "new.parquet")
    assert (
        json.loads(call("dedup new.parquet --ids id --extend run --out more --json"))["kept"] == 4
    )
    assert json.loads(call("status run --verify --json"))["kept"] == 4


def test_the_store_opens_in_plain_zarr():
    store = zarr.open("store", mode="r")
    np.testing.assert_array_equal(store["vectors"][:], VECTORS, strict=True)
    assert (store["id"][:].tolist(), store.attrs["model"]) == (IDS, "look_up")


def test_the_store_is_deduplicated_though_its_texts_are_gone(call):
    assert "row 6" in call("dedup store --out new", 2)
    call("dedup store --out new --eps 0.1 --keep first --on-invalid drop")
    call("export new kept.txt")
    assert Path("kept.txt").read_text().split() == ["007", "e", "h", "i"]


def test_the_weight_table_draws_as_its_weights_do():
    table, weights = daskdedup.open_weight_table("weights"), [5, 9, 3, 1, 4, 2, 7, 6, 8, 0]
    assert np.bincount(streams.weighted(table, 45, method="even"), minlength=10).tolist() == weights
    assert list(streams.weighted(table, 12, seed=1)) == [1, 7, 1, 1, 7, 1, 7, 8, 2, 2, 7, 6]


def test_a_run_that_counted_no_files_rows_has_them_and_misses_its_records():
    assert daskdedup.open_run("run").file_rows == [10]
    with pytest.raises(daskdedup.InputError, match=r"rows\.parquet has changed or gone"):
        RecordDataset("run")
