"""Folders whose files are not one live set."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import daskdedup
from daskdedup import InputError
from daskdedup.cli import run as cli
from daskdedup.formats.doubts import split_warnings
from daskdedup.formats.folders import data_files
from tests.formats.inputs import (
    VECTORS,
    arrow_table,
    assert_reads,
    assert_refused,
    opened,
    write,
    write_arrow,
)


def shard(path, rows=slice(None)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(arrow_table(VECTORS[rows]), path)


def commit(root, version, *actions):
    write(root / f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta(tmp_path):
    """Its second commit deletes row 0, by writing the file again."""
    for name, rows in ("a", slice(6)), ("b", slice(1, 6)), ("c", slice(6, 12)):
        shard(tmp_path / f"lang=pt%20BR/{name}.parquet", rows)
    a, b, c = ({"path": f"lang=pt%2520BR/{name}.parquet"} for name in "abc")
    commit(tmp_path, 0, {"metaData": {"configuration": {}}}, {"add": a}, {"add": c})
    commit(tmp_path, 1, {"add": b}, {"remove": a}, {"commitInfo": {}})
    return tmp_path


@pytest.mark.parametrize("part", ["", "lang=pt%20BR", "*/*.parquet"])
def test_a_delta_table_gives_only_its_live_rows(delta, part):
    assert_reads(delta / part, VECTORS[1:])


def test_a_delta_log_is_read_from_its_checkpoint(delta):
    (delta / f"_delta_log/{0:020}.json").unlink()
    assert_refused(delta, "log has a gap")
    added = [{"path": f"lang=pt%2520BR/{name}.parquet", "size": 1} for name in "ac"]
    pq.write_table(pa.table({"add": added}), delta / f"_delta_log/{0:020}.checkpoint.parquet")
    assert_reads(delta, VECTORS[1:])
    (delta / "lang=pt%20BR/c.parquet").unlink()
    assert_refused(delta, "c.parquet is missing")


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "d.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "other names"),
        ({"add": {"path": "file:///elsewhere/d.parquet"}}, "files in other folders"),
        ({"add": 7}, "not a readable Delta log"),
    ],
)
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(delta, action, cause):
    commit(delta, 2, action)
    assert_refused(delta, cause)


def test_a_hudi_table_is_named_and_its_files_can_still_be(tmp_path):
    shard(path := tmp_path / "table/2024/01/id_0-1_001.parquet")
    write(tmp_path / "table/.hoodie/hoodie.properties", "")
    assert_refused(tmp_path, "table is a Hudi table")
    assert_reads(path)


def test_an_iceberg_table_is_read_only_while_all_its_files_are_live(tmp_path):
    def snapshot(version, files, deletes):
        summary = {"total-data-files": str(files), "total-delete-files": str(deletes)}
        table = {"current-snapshot-id": 7, "snapshots": [{"snapshot-id": 7, "summary": summary}]}
        write(tmp_path / f"metadata/v{version}.metadata.json", json.dumps(table))

    shard(tmp_path / "data/0.parquet", slice(6))
    shard(tmp_path / "data/1.parquet", slice(6, None))
    snapshot(9, 2, 0)
    assert_reads(tmp_path)
    for counts, path in ((1, 0), tmp_path), ((2, 1), tmp_path / "data"):
        snapshot(10, *counts)
        with pytest.raises(InputError, match="is an Iceberg table"):
            opened(path)


def doubts(folder):
    return split_warnings([str(folder)], [one.path for one in data_files(str(folder))])


def test_the_hubs_splits_are_warned_of_unless_they_are_the_reference(run, tmp_path):
    shard(tmp_path / "data/train-00000-of-00001.parquet", slice(2, None))
    shard(tmp_path / "data/test-00000-of-00001.parquet", slice(2))
    (warning,) = run(daskdedup.read(tmp_path / "data")).summary["warnings"]
    assert "look like different splits" in warning
    summary = run(daskdedup.read(VECTORS).against(tmp_path / "data", eps=1e-4)).summary
    assert (summary["kept"], summary["warnings"]) == (0, [])


def test_shards_named_for_their_languages_are_splits_only_beside_one(tmp_path):
    shard(tmp_path / "de-00000-of-00001.parquet", slice(6))
    shard(tmp_path / "en-00000-of-00001.parquet", slice(6, None))
    assert not doubts(tmp_path)
    shard(tmp_path / "test-00000-of-00001.parquet")
    assert doubts(tmp_path)


@pytest.mark.system
def test_a_store_of_several_splits_passes_the_warning_on(run, client, tmp_path):
    for name in "train", "test":
        write(tmp_path / f"data/{name}.jsonl", '{"text": "a b"}')
    with client.as_current():
        assert cli(f"embed {tmp_path}/data --model minhash --out {tmp_path}/store".split()) == 0
    (warning,) = run(daskdedup.read(tmp_path / "store")).summary["warnings"]
    assert "look like different splits" in warning


def test_a_datasets_cache_gives_its_split_without_the_results_of_map(tmp_path):
    write(tmp_path / "dataset_info.json", "{}")
    write_arrow(tmp_path / "my-data-train.arrow", arrow_table())
    write_arrow(cache := tmp_path / "cache-0123456789abcdef.arrow", arrow_table(-VECTORS))
    assert_reads(tmp_path)
    assert_reads(tmp_path / "*.arrow")
    assert_reads(cache, -VECTORS)
    write_arrow(tmp_path / "my-data-test.arrow", arrow_table())
    assert doubts(tmp_path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_rows_added_after_zarrs_metadata_was_consolidated_are_read(tmp_path, version):
    group = zarr.open_group(tmp_path, zarr_format=version)
    array = group.create_array("vectors", data=VECTORS[:8], chunks=(4, 5))
    zarr.consolidate_metadata(tmp_path)
    array.append(VECTORS[8:])
    assert assert_reads(tmp_path).warnings == ()


@pytest.mark.parametrize(
    ("options", "chunk"),
    [({"zarr_format": 2}, "1.1"), ({}, "c/1/1"), ({"chunks": (2, 3), "shards": (4, 3)}, "c/1/1")],
)
def test_a_lost_chunk_that_leaves_its_rows_valid_is_warned_of(tmp_path, options, chunk):
    zarr.create_array(tmp_path, data=VECTORS, **{"chunks": (4, 3), **options})
    assert opened(tmp_path).warnings == ()
    (tmp_path / chunk).unlink()
    assert f"lacks the chunk {chunk}, from row 4" in opened(tmp_path).warnings[0]


@pytest.mark.system
def test_a_lost_chunk_is_named_as_the_cause_of_invalid_rows(run, tmp_path):
    zarr.create_array(path := tmp_path / "in.zarr", data=VECTORS, chunks=(4, 5))
    (path / "c/1/0").unlink()
    with pytest.raises(InputError, match=r"lacks the chunk c/1/0.* row 4 is invalid"):
        run(daskdedup.read(path).dedup())


def test_a_lost_chunk_of_ids_is_warned_of_and_one_of_zero_labels_is_not(tmp_path):
    url = f"memory://{tmp_path.name}"
    group = zarr.open_group(url)
    for name, values in ("vectors", VECTORS), ("id", np.arange(12)), ("label", np.arange(12) // 6):
        group.create_array(name, data=values, chunks=(6, 5)[: values.ndim])
    assert opened(url).warnings == ()
    group["id"][6:] = 0
    assert "id lacks the chunk c/1, from row 6" in opened(url).warnings[0]
