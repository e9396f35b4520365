import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from tests.formats.inputs import (
    IDS,
    VECTORS,
    arrow_table,
    assert_reads,
    assert_refused,
    opened,
    vectors_of,
    write,
    write_arrow,
)

WRITERS = {
    "a.parquet": lambda table, path: pq.write_table(table, path, row_group_size=5),
    "a.arrow": lambda table, path: write_arrow(path, table),
    "a.feather": lambda table, path: feather.write_feather(table, path, chunksize=5),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, None])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_every_kind_of_list_keeps_its_values_and_precision(tmp_path, name, kind, dtype):
    vectors = (30 * VECTORS).astype(dtype)
    WRITERS[name](arrow_table(vectors, kind, id=IDS), tmp_path / name)
    source = assert_reads(tmp_path / name, vectors, IDS)
    assert source.dtype == dtype
    np.testing.assert_array_equal(vectors_of(source, 6, 11), vectors[6:11])


@pytest.mark.parametrize("name", WRITERS)
def test_tensor_columns_and_a_column_for_each_dimension_are_read(tmp_path, name):
    tensors = {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)}
    for columns in (tensors, {str(n): column for n, column in enumerate(VECTORS.T)}):
        WRITERS[name](pa.table(columns), tmp_path / name)
        assert_reads(tmp_path / name)


@pytest.mark.parametrize("value", [pa.float32(), pa.int8()])
def test_null_rows_keep_their_places(tmp_path, value):
    rows = pa.array([None, [], [1, 2], [None, 3]], pa.list_(value))
    pq.write_table(pa.table({"embedding": [None]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"embedding": rows}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"embedding": [[]]}), tmp_path / "2.parquet")
    assert_reads(tmp_path, [[0, 0]] * 3 + [[1, 2]] + [[0, 0]] * 2)


def test_a_row_of_another_length_is_refused_by_number(tmp_path):
    pq.write_table(pa.table({"embedding": [[1.0, 2], [1, 2], [3]]}), tmp_path / "a.parquet")
    assert_refused(tmp_path / "a.parquet", "has 1 values in row 2, earlier rows have 2")


def test_one_huge_row_group_is_read_in_far_less_memory_than_it_fills(tmp_path):
    vectors = np.random.default_rng(0).random((100_000, 128), np.float32)
    pq.write_table(arrow_table(vectors), tmp_path / "a.parquet", len(vectors), use_dictionary=False)
    (part,) = opened(tmp_path / "a.parquet").chain.parts
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in part.vectors(0, part.rows)]
    assert part.cuts == (0,)
    assert max(held) < vectors.nbytes / 4


def save_to_disk(folder):
    """As the datasets library lays a folder out, with a cache that `map` left behind."""
    names = [f"data-0000{n}-of-00002.arrow" for n in range(2)]
    for n, name in enumerate(names):
        write_arrow(folder / name, arrow_table(id=IDS).slice(6 * n, 6))
    write_arrow(folder / "cache-1c80317fa3b1799d.arrow", arrow_table(id=IDS))
    write(folder / "dataset_info.json", '{\n  "features": {}\n}')
    write(folder / "state.json", json.dumps({"_data_files": [{"filename": n} for n in names]}))


def test_a_hugging_face_folder_gives_the_files_that_it_lists(tmp_path):
    save_to_disk(tmp_path)
    assert_reads(tmp_path, VECTORS, IDS)
    (tmp_path / "data-00001-of-00002.arrow").unlink()
    assert_refused(tmp_path, "data-00001-of-00002.arrow is missing")


def test_several_hugging_face_splits_need_a_choice(tmp_path):
    save_to_disk(tmp_path / "train")
    write(tmp_path / "dataset_dict.json", '{"splits": ["train"]}')
    assert_reads(tmp_path, VECTORS, IDS)
    save_to_disk(tmp_path / "test")
    write(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    assert_refused(tmp_path, "has the splits ['train', 'test']")


@pytest.mark.parametrize("name", WRITERS)
def test_a_pandas_range_index_gives_the_ids_unless_it_is_stale(tmp_path, name):
    frame = pd.DataFrame({"embedding": list(VECTORS)}, pd.RangeIndex(100, 124, 2, name="id"))
    WRITERS[name](table := pa.Table.from_pandas(frame), tmp_path / name)
    assert_reads(tmp_path / name, VECTORS, list(frame.index))
    WRITERS[name](table.slice(1), tmp_path / name)
    assert_reads(tmp_path / name, VECTORS[1:], None)


@pytest.mark.parametrize("name", WRITERS)
def test_ids_saved_as_bytes_or_uuids_are_text(tmp_path, name):
    WRITERS[name](arrow_table(id=[key.encode() for key in IDS]), tmp_path / name)
    assert_reads(tmp_path / name, VECTORS, IDS)
    keys = [uuid.UUID(int=n) for n in range(12)]
    WRITERS[name](arrow_table(id=pa.array([key.bytes for key in keys], pa.uuid())), tmp_path / name)
    assert_reads(tmp_path / name, VECTORS, list(map(str, keys)))


def test_parquet_named_for_its_codec_is_found_in_a_folder(tmp_path):
    pq.write_table(arrow_table(), tmp_path / "a.parquet.gzip", compression="gzip")
    assert_reads(tmp_path)


def test_a_damaged_column_name_is_refused(tmp_path):
    path = write_arrow(tmp_path / "a.arrow", arrow_table())
    path.write_bytes(path.read_bytes().replace(b"embedding", b"\x80mbedding"))
    assert_refused(path, "not a readable Arrow file")
