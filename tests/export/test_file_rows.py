"""`Run.file_rows`: how many rows each file gave."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from tests.cases import embeddings, without_file_rows, write_parquet
from tests.models import hashed, pixels, sentences, write_images, write_jsonl


def shard(path, ids):
    return write_parquet(path, embeddings(40, copies=0)[list(ids)], id=list(ids))


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_each_file_has_its_count_in_the_order_of_the_rows(run, tmp_path, suffix):
    for number, rows in (10, 2), (2, 0), (1, 5):
        write = np.save if suffix == "npy" else write_parquet
        write(tmp_path / f"part-{number}.{suffix}", embeddings(rows))
    result = run(daskdedup.read(tmp_path))
    assert result.file_rows == without_file_rows(result).file_rows == [5, 0, 2]


def test_recorded_counts_need_no_file(run, tmp_path):
    paths = [write_jsonl(tmp_path / f"{rows}.jsonl", text=sentences(rows)) for rows in (3, 4)]
    result = run(daskdedup.records(tmp_path))
    paths[0].unlink()
    assert daskdedup.open_run(result.path).file_rows == [3, 4]


def test_a_shard_and_its_metadata_count_once(run, tmp_path):
    for kind in "img_emb", "metadata":
        (tmp_path / kind).mkdir()
    for number, rows in enumerate([4, 3]):
        np.save(tmp_path / f"img_emb/img_emb_{number}.npy", embeddings(rows))
        metadata = pa.table({"caption": sentences(rows)})
        pq.write_table(metadata, tmp_path / f"metadata/metadata_{number}.parquet")
    result = run(daskdedup.read(tmp_path))
    assert result.file_rows == without_file_rows(result).file_rows == [4, 3]


def test_a_store_and_a_run_pass_on_the_counts_of_their_records(run, client, tmp_path):
    paths = [write_jsonl(tmp_path / f"{rows}.jsonl", text=sentences(rows)) for rows in (3, 4)]
    write_store(daskdedup.embed(paths, hashed)._input, tmp_path / "store", Where(client))
    paths[0].unlink()
    assert run(daskdedup.read(run(daskdedup.read(tmp_path / "store")).path)).file_rows == [3, 4]


def test_an_array_or_an_image_folder_is_one_file(run, tmp_path):
    assert run(daskdedup.read(embeddings(7))).file_rows == [7]
    folder = write_images(tmp_path, {"a/0.png": 0, "a/1.png": 1, "b/0.png": 2})
    assert run(daskdedup.embed(folder, pixels)).file_rows == [3]


def test_an_extension_counts_only_the_rows_that_it_added(run, tmp_path):
    old, new = shard(tmp_path / "a.pq", range(10)), shard(tmp_path / "b.pq", range(7, 15))
    earlier = run(daskdedup.read(old).dedup(0.001))
    result = run(daskdedup.read([new, old]).extend(earlier))
    assert result.file_rows == without_file_rows(result).file_rows == [10, 5]


def test_a_file_that_grew_between_two_runs_counts_twice(run, tmp_path):
    paths = [shard(tmp_path / "a.pq", range(10)), shard(tmp_path / "b.pq", range(10, 14))]
    earlier = run(daskdedup.read(paths).dedup(0.001))
    shard(paths[0], [*range(10), 20, 21])
    result = run(daskdedup.read(paths).extend(earlier))
    assert result.file_rows == [10, 4, 2]
    with pytest.raises(InputError, match="did not record which file gave each row"):
        _ = without_file_rows(result).file_rows
