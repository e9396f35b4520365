import gzip
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import daskdedup
from daskdedup.errors import InputError
from tests.cases import assert_same, decisions, embeddings
from tests.formats.inputs import (
    IDS,
    VECTORS,
    arrow_table,
    assert_reads,
    assert_refused,
    csv_text,
    jsonl_text,
    write,
    write_arrow,
)

WRITERS = {
    "a.npy": lambda path, v, ids: np.save(path, np.asfortranarray(v.astype(">f4"))),
    "a.npz": lambda path, v, ids: np.savez_compressed(path, v, id=ids),
    "a.zarr": lambda path, v, ids: zarr.create_array(path, data=v, chunks=(700, 4)),
    "a.parquet": lambda path, v, ids: pq.write_table(arrow_table(v, id=ids), path),
    "a.arrow": lambda path, v, ids: write_arrow(path, arrow_table(v, id=ids), rows=700),
    "a.jsonl.gz": lambda path, v, ids: write(path, gzip.compress(jsonl_text(v, ids).encode(), 1)),
    "a.csv": lambda path, v, ids: write(path, csv_text(v, ids, ";").replace(".", ","), "utf-16"),
}
MANY = embeddings(2500, 8)
MANY_IDS = [f"{n:05}" for n in range(2500)]


def run(source, folder, client, **options):
    pipeline = daskdedup.read(source, **options).dedup(eps=0.05)
    return pipeline.run(folder / "run", client=client, progress=False)


@pytest.fixture(scope="module")
def clean(tmp_path_factory, client):
    np.save((folder := tmp_path_factory.mktemp("clean")) / "a.npy", MANY)
    return decisions(run(folder / "a.npy", folder, client))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_result_of_the_clean_npy(tmp_path, client, clean, name):
    WRITERS[name](tmp_path / name, MANY, MANY_IDS)
    found = decisions(run(tmp_path / name, tmp_path, client))
    assert not clean["keep"].all()
    assert_same(found, clean if name in ("a.npy", "a.zarr") else {**clean, "id": MANY_IDS})


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_behind_a_url(tmp_path, name):
    WRITERS[name](tmp_path / name, VECTORS, IDS)
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    for url in (f"memory://{tmp_path.name}", f"memory://{tmp_path.name}/a.*"):
        assert_reads(url, VECTORS, None if name in ("a.npy", "a.zarr") else IDS)


def test_text_beyond_the_range_of_float32_keeps_its_direction(tmp_path, client):
    path = write(tmp_path / "a.jsonl", "[1e-60, 2e-60]\n[1, 0]\n[1e60, 2e60]\n")
    assert decisions(run(path, tmp_path, client))["keep"].sum() == 2


def test_shards_go_in_natural_order_and_clutter_is_passed_over(tmp_path):
    folder = tmp_path / "spark.parquet"
    for name in ("_SUCCESS", "README.md", "README.txt", ".part-2.parquet.crc", "._part-2.parquet"):
        write(folder / name, "not data")
    write(folder / "_temporary/part-3.parquet", "not data")
    write(folder / "settings.json", "{\n}")
    write(folder / "stats.csv", "name,rows\na,12\n")
    write(folder / "part-4.parquet", "")
    (folder / "loop").symlink_to(folder)
    pq.write_table(pa.table({}), folder / "part-1.parquet")
    pq.write_table(arrow_table(id=IDS)[:7], folder / "part-2.parquet")
    pq.write_table(arrow_table(ID=IDS)[7:], folder / "part-10.parquet")
    for path in (folder, tmp_path / "*.parquet", folder / "*.*"):
        assert_reads(path, VECTORS, IDS)


def test_a_shard_without_vectors_among_its_like_is_refused(tmp_path):
    pq.write_table(arrow_table(), tmp_path / "0.parquet")
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "1.parquet")
    assert_refused(tmp_path, "1.parquet has no column of vectors among ['text']")


def test_one_name_in_two_formats_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    write(tmp_path / "a.csv", csv_text())
    assert_refused(tmp_path, "two copies")


def test_shards_of_another_width_are_refused_and_of_another_type_widened(tmp_path):
    np.save(tmp_path / "0.npy", np.ones((1, 5), "int8"))
    np.save(tmp_path / "1.npy", VECTORS)
    assert_reads(tmp_path, np.vstack([np.ones(5), VECTORS]))
    np.save(tmp_path / "2.npy", VECTORS.T)
    assert_refused(tmp_path, "2.npy has 12 values a row, earlier files have 5")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.npy", "no such file"), ("*.npy", "matches no file"), ("", "no file of a known format")],
)
def test_an_input_with_no_file_is_refused(tmp_path, name, cause):
    assert_refused(tmp_path / name, cause)


def test_ambiguous_columns_are_listed(tmp_path):
    path, lists = tmp_path / "a.parquet", VECTORS.tolist()
    pq.write_table(pa.table({"image": lists, "text": lists, "key": IDS, "uid": range(12)}), path)
    assert_refused(path, "(--vectors) from ['image', 'text', 'key', 'uid']")
    assert_refused(path, 'no column "other"; its columns are', vectors="other")
    assert_refused(path, "not lists of numbers", vectors="key")
    assert_refused(path, "(--ids) from", vectors="image")
    assert_reads(path, VECTORS, IDS, vectors="IMAGE", ids="Key")


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        ([[1.0], [2]], [1, 2]),
        ([[7], ["007"]], ["7", "007"]),
        ([pa.array(["a"]).dictionary_encode(), [b"b"]], ["a", "b"]),
        ([[1], pa.array([2**64 - 1], pa.uint64())], [1, 2**64 - 1]),
    ],
)
def test_ids_of_different_types_are_stored_as_one(tmp_path, client, shards, expected):
    for n, ids in enumerate(shards):
        pq.write_table(arrow_table(VECTORS[n : n + 1], id=ids), tmp_path / f"{n}.parquet")
    found = decisions(run(tmp_path / "*.parquet", tmp_path, client, ids="id"))
    assert found["id"].tolist() == expected


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["a", None], "has no id in row 1"),
        ([1, 1.5], "ids are integers or strings"),
        (["a", "x" * 65_537], "over 65,536 bytes in row 1"),
        (pa.array([b"a", b"\x80"]).view(pa.string()), "Invalid UTF8"),
    ],
    ids=range(4),
)
def test_a_bad_id_is_refused(tmp_path, client, ids, cause):
    pq.write_table(arrow_table(VECTORS[:2], id=ids), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=rf'a\.parquet: column "id".*{cause}'):
        run(tmp_path / "a.parquet", tmp_path, client)


def test_an_invalid_row_is_named_by_file_row_and_count(tmp_path, client):
    write(tmp_path / "in/0.jsonl", "[1, 2]\n")
    write(tmp_path / "in/1.jsonl", "[1, 2]\n[0, 0]\n[NaN, 1]\n")
    with pytest.raises(InputError, match=r"1\.jsonl: row 1 \(row 2 of the input\).* 2 in all"):
        run(tmp_path / "in", tmp_path, client)


def test_npy_is_read_without_loading_arrow_zarr_or_fsspec(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    script = (
        "import sys; from daskdedup.ingest.source import open_source\n"
        "list(open_source((sys.argv[1],)).chain.parts[0].vectors(0, 12))\n"
        "print(sorted({'pyarrow', 'zarr', 'fsspec', 'torch', 'orjson'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


def test_a_shard_that_was_unpacked_is_read_once(tmp_path):
    shards = [jsonl_text(VECTORS[n : n + 4], IDS[n : n + 4]).encode() for n in (0, 4, 8)]
    write(tmp_path / "part-0.json", shards[0])
    write(tmp_path / "part-1.json", shards[1])
    write(tmp_path / "part-1.json.gz", gzip.compress(shards[1]))
    write(tmp_path / "part-2.jsonl", shards[2])
    write(tmp_path / "config.json", '{\n"model": "a"}')
    assert_reads(tmp_path, VECTORS, IDS)


def test_a_shard_named_like_a_note_is_read(tmp_path):
    pq.write_table(arrow_table(VECTORS[:5]), tmp_path / "license.parquet")
    pq.write_table(arrow_table(VECTORS[5:]), tmp_path / "medical.parquet")
    write(tmp_path / "README.txt.gz", gzip.compress(b"Two shards\n"))
    assert_reads(tmp_path)


def test_shards_that_find_their_vectors_in_other_columns_need_a_choice(tmp_path):
    pq.write_table(arrow_table(-VECTORS[:5], clip=list(VECTORS[:5])), tmp_path / "0.parquet")
    pq.write_table(pa.table({"clip": list(VECTORS[5:])}), tmp_path / "1.parquet")
    assert_refused(tmp_path, "has its vectors in ['embedding']")
    assert_reads(tmp_path, vectors="clip")


def test_shards_with_their_columns_in_another_order_need_a_choice(tmp_path):
    write(tmp_path / "0.csv", "x,y,z\n0.5,1.5,2.5\n")
    write(tmp_path / "1.csv", "z,y,x\n2.5,1.5,0.5\n")
    assert_refused(tmp_path, "has its vectors in ['x', 'y', 'z']")
    assert_reads(tmp_path, [[0.5, 1.5, 2.5]] * 2, vectors="x,y,z")
