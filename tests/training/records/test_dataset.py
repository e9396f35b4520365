"""What `RecordDataset` gives for each kind of run, and what it refuses."""

import datetime
import gzip
import json
import os
import pickle
import shutil
import subprocess
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import feather

import daskdedup
from daskdedup import InputError
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from daskdedup.formats.compression import compressing
from daskdedup.training import EpochLoader, RecordDataset
from tests.cases import embeddings, without_file_rows, write_parquet
from tests.media import write_tar
from tests.models import hashed, pixels, sentences, write_images, write_jsonl

NESTED = [
    {"id": row, "text": f"café {row}", "meta": {"tags": ["a"] * row, "score": row or None}}
    for row in range(7)
]


def write_records(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=2)
    elif path.suffix == ".arrow":
        feather.write_feather(pa.Table.from_pylist(records), path, chunksize=2)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1, ensure_ascii=False))
    else:
        lines = "".join(json.dumps(one, ensure_ascii=False) + "\r\n\n" for one in records)
        with open(path, "wb") as file, compressing(file, path.name) as stream:
            stream.write(lines.encode())
    return path


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "jsonl.gz", "zst", "json"])
def test_records_come_as_they_were_written(run, tmp_path, suffix):
    parts = {"a": NESTED[:3], "b": [], "c": NESTED[3:]}
    paths = [write_records(tmp_path / f"{name}.{suffix}", own) for name, own in parts.items()]
    dataset = RecordDataset(run(daskdedup.records(paths)))
    assert list(dataset) == NESTED
    rows = [6, 0, 3, 6, -1, np.int64(2), torch.tensor(4)]
    assert dataset.__getitems__(rows) == [NESTED[row] for row in rows]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_keeps_its_values_in_any_encoding(run, tmp_path, encoding):
    records = [{"text": "un café très fort", "n": 2**70 + 1}, {"n": "7", "far": float("inf")}, {}]
    lines = (json.dumps(one, ensure_ascii=False) for one in records)
    (tmp_path / "a.jsonl").write_text("\n".join(lines), encoding)
    assert list(RecordDataset(run(daskdedup.records(tmp_path)))) == records


def test_a_table_keeps_bytes_and_times_and_gains_its_folders_columns(run, tmp_path):
    record = {"blob": b"\0\xff", "day": datetime.date(2020, 1, 2)}
    for year in 2020, 2021:
        (tmp_path / f"year={year}").mkdir()
        write_records(tmp_path / f"year={year}/0.parquet", [record])
    found = list(RecordDataset(run(daskdedup.records(tmp_path))))
    assert found == [record | {"year": 2020}, record | {"year": 2021}]


def test_csv_and_plain_lines_have_the_columns_that_the_run_saw(run, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b'text,votes\n"a,\nb",1\nc,\n'))
    (tmp_path / "b.txt").write_text("one line\n\nanother\n")
    csv, plain = (RecordDataset(run(daskdedup.records(p))) for p in sorted(tmp_path.iterdir()))
    assert list(csv) == [{"text": "a,\nb", "votes": 1}, {"text": "c", "votes": None}]
    assert list(plain) == [{"text": "one line"}, {"text": "another"}]


@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz"])
def test_a_sample_has_its_files_and_its_fields(run, tmp_path, name):
    long = "x" * 120
    files = {"a.JPG": b"1", "a.txt": "é".encode(), "a.json": {"size": {"w": 3}, "txt": 0}}
    files |= {"README": b"", f"{long}.png": b"", f"{long}.depth.npy": b"2"}
    first, second = RecordDataset(run(daskdedup.records(write_tar(tmp_path / name, files))))
    assert first == {
        "__key__": "a",
        "jpg": b"1",
        "image": b"1",
        "txt": "é",
        "json": files["a.json"],
        "size": {"w": 3},
    }
    assert second == {"__key__": long, "png": b"", "image": b"", "depth.npy": b"2"}


def test_a_sparse_file_in_a_tar_is_read_with_its_holes(run, tmp_path):
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(1 << 16)
        file.write(b"end")
    subprocess.run(["tar", "--sparse", "-cf", "0.tar", "a.bin"], cwd=tmp_path, check=True)
    dataset = RecordDataset(run(daskdedup.records(tmp_path / "0.tar")))
    assert dataset[0]["bin"] == bytes(1 << 16) + b"end"


def test_a_loader_collates_the_kept_records_after_the_transform(run, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", id=[5, 6, 7], text=["one", "one", "two"])
    result = run(daskdedup.embed(path, hashed).dedup(keep="first"))
    dataset = RecordDataset(result.path, lambda record: record | {"text": record["text"].upper()})
    (batch,) = EpochLoader(dataset, batch_size=3, sampler=result.select().stream(dataset))
    assert (batch["id"].tolist(), batch["text"]) == ([5, 7], ["ONE", "TWO"])
    with pytest.raises(IndexError, match="no row 3: the run has 3"):
        dataset[3]


def test_embeddings_bring_their_own_columns_or_their_metadata(run, tmp_path):
    vectors = embeddings(3)
    path = write_parquet(tmp_path / "a.parquet", vectors, id=[7, 8, 9])
    assert RecordDataset(run(daskdedup.read(path)))[1] == {"embedding": list(vectors[1]), "id": 8}
    for kind in "img_emb", "metadata":
        (tmp_path / "clip" / kind).mkdir(parents=True)
    for number, own in enumerate([NESTED[:3], NESTED[3:]]):
        np.save(tmp_path / f"clip/img_emb/img_emb_{number}.npy", embeddings(len(own)))
        write_records(tmp_path / f"clip/metadata/metadata_{number}.parquet", own)
    assert list(RecordDataset(run(daskdedup.read(tmp_path / "clip")))) == NESTED


def test_a_store_or_an_old_run_leads_to_its_records(run, client, tmp_path):
    paths = [write_records(tmp_path / f"{at}.jsonl", NESTED[at : at + 4]) for at in (0, 4)]
    write_store(daskdedup.embed(paths, hashed)._input, tmp_path / "store", Where(client))
    result = run(daskdedup.read(tmp_path / "store"))
    assert list(RecordDataset(result)) == list(RecordDataset(without_file_rows(result))) == NESTED


def test_an_image_folder_gives_each_files_bytes_and_class_also_when_extended(run, tmp_path):
    root = write_images(tmp_path, {"cat/1.png": 0, "dog/0.png": 1})
    earlier = run(daskdedup.embed(root, pixels, version="1").dedup())
    write_images(root, {"cat/0.png": 2})
    dataset = RecordDataset(run(daskdedup.embed(root, pixels, version="1").extend(earlier)))
    assert list(pickle.loads(pickle.dumps(dataset))) == [
        {"id": name, "label": name[:3], "target": target, "image": (root / name).read_bytes()}
        for name, target in [("cat/1.png", 0), ("dog/0.png", 1), ("cat/0.png", 0)]
    ]
    (root / "cat/0.png").touch()
    assert dataset[2]["id"] == "cat/0.png"
    os.replace(root / "cat/1.png", root / "dog/0.png")
    with pytest.raises(InputError, match=r"dog/0\.png has changed"):
        dataset[1]


def test_an_image_that_changed_between_a_store_and_its_run_is_refused(run, client, tmp_path):
    root = write_images(tmp_path / "images", {"0.png": 0, "1.png": 1})
    write_store(daskdedup.embed(root, pixels)._input, tmp_path / "store", Where(client))
    write_images(root, {"1.png": 2})
    dataset = RecordDataset(run(daskdedup.read(tmp_path / "store")))
    assert dataset[0] == {"id": "0.png", "image": (root / "0.png").read_bytes()}
    with pytest.raises(InputError, match=r"1\.png has changed"):
        dataset[1]


def shard(path, ids):
    return write_parquet(path, embeddings(40, copies=0)[list(ids)], id=list(ids))


def test_an_extension_passes_over_the_records_that_it_skipped(run, tmp_path):
    old, new = shard(tmp_path / "a.pq", range(4)), shard(tmp_path / "b.pq", [9, 2, 8, 0, 10])
    earlier = run(daskdedup.read(old).dedup(0.001))
    result = run(daskdedup.read([new, old]).extend(earlier))
    for one in result, without_file_rows(result):
        assert [record["id"] for record in RecordDataset(one)] == [0, 1, 2, 3, 9, 8, 10]
    shard(old, [20, 3, 1, 0, 2])
    grown = RecordDataset(run(daskdedup.read(old).extend(earlier)))
    assert [record["id"] for record in grown] == [0, 1, 2, 3, 20]
    shard(old, [20, 3, 1])
    with pytest.raises(InputError, match=r"a\.pq do not tell which"):
        RecordDataset(run(daskdedup.read(old).extend(earlier)))[0]


def test_an_extension_of_tars_passes_over_the_samples_that_it_skipped(run, tmp_path):
    old = write_tar(tmp_path / "a.tar", {"1.txt": b"one", "2.txt": b"two"})
    new = write_tar(tmp_path / "b.tar.gz", {"3.txt": b"three", "1.txt": b"one", "4.txt": b"two"})
    earlier = run(daskdedup.embed(old, hashed, text="txt", version="1").dedup())
    result = run(daskdedup.embed(new, hashed, text="txt", version="1").extend(earlier))
    assert list(RecordDataset(result, itemgetter("__key__"))) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("ids", [{}, {"id": range(4)}])
def test_a_file_that_was_overwritten_between_two_runs_is_refused(run, tmp_path, ids):
    path = write_parquet(tmp_path / "a.pq", embeddings(4), **ids)
    earlier = run(daskdedup.read(path).dedup(0.001))
    write_parquet(path, embeddings(4, seed=1), **ids)
    result = run(daskdedup.read(path).extend(earlier, changed="new"))
    with pytest.raises(InputError, match="do not match it row for row"):
        RecordDataset(result)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_changed_file_is_refused_before_and_after_it_is_opened(run, tmp_path, suffix):
    path = write_records(tmp_path / f"a.{suffix}", NESTED)
    result = run(daskdedup.records(path))
    used, unused = RecordDataset(result), RecordDataset(result)
    path.touch()
    assert used[0] == RecordDataset(result)[0] == NESTED[0]
    write_records(path, NESTED[::-1])
    for read in lambda: used[0], lambda: unused[0], lambda: RecordDataset(result):
        with pytest.raises(InputError, match=f"a.{suffix} has changed"):
            read()


def test_a_file_that_is_put_back_gives_its_own_records_again(run, tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.txt": b"one"})
    copy = shutil.copy(path, tmp_path / "copy")
    dataset = RecordDataset(run(daskdedup.records(path)), itemgetter("txt"))
    assert dataset[0] == "one"
    write_tar(path, {"a.txt": b"two"})
    with pytest.raises(InputError, match="put it back"):
        dataset[0]
    os.replace(copy, path)
    assert dataset[0] == "one"


def test_a_loader_gets_the_items_of_a_subclass(run, tmp_path):
    class Doubled(RecordDataset):
        def __getitem__(self, row):
            return 2 * super().__getitem__(row)["id"]

    dataset = Doubled(run(daskdedup.records(write_jsonl(tmp_path / "a.jsonl", id=[5, 6]))))
    assert [batch.tolist() for batch in EpochLoader(dataset, 2)] == [[10, 12]]


def test_a_run_with_no_records_and_bad_arguments_are_refused(run, tmp_path):
    arrays = run(daskdedup.read(embeddings(3)))
    frame = run(daskdedup.records(pd.DataFrame({"text": sentences(3)})))
    sound = run(daskdedup.records(write_records(tmp_path / "a.jsonl", NESTED)))
    for given, options, message in [
        (arrays, {}, "made from no files of records"),
        (frame, {}, "made from a frame"),
        (sound.select(), {}, "run is a Selection"),
        (sound, {"cache": 0}, "cache is 0"),
        (sound, {"transform": "text"}, "transform is 'text'"),
        (sound, {"cache_dir": "memory://cache"}, "on a local disk"),
        (sound, {"cache_dir": tmp_path / "a.jsonl"}, "cache_dir cannot hold .*: Not a dir"),
    ]:
        with pytest.raises(InputError, match=message):
            RecordDataset(given, **options)
