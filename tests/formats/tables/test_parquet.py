import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup.formats.tables.parquet import FORMAT
from tests.formats.inputs import arrow_table, assert_reads, assert_refused, opened, vectors_of

HALVES = np.random.default_rng(0).normal(size=(300, 7)).astype(np.float16)
SMALL_PAGES = {"data_page_size": 200, "write_batch_size": 50}


def saved(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("dictionary_bytes", [2000, 1 << 20])
def test_every_float16_is_read_bit_for_bit(tmp_path, dictionary_bytes):
    codes = np.random.default_rng(0).permutation(2**16).astype(np.uint16).reshape(-1, 256)
    content = saved(arrow_table(codes.view(np.float16)), dictionary_pagesize_limit=dictionary_bytes)
    (tmp_path / "a.parquet").write_bytes(content)
    batches = opened(tmp_path / "a.parquet").chain.parts[0].vectors(0, len(codes))
    np.testing.assert_array_equal(np.concatenate([*batches]).view(np.uint16), codes)


@pytest.mark.parametrize("kind", ["tensor", "required", "after a struct"])
def test_other_schemas_and_ranges_of_rows_are_read(tmp_path, kind):
    required = pa.list_(pa.field("element", pa.float16(), nullable=False))
    table = {
        "tensor": pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(HALVES)}),
        "required": arrow_table(HALVES).cast(pa.schema([pa.field("embedding", required, False)])),
        "after a struct": arrow_table(HALVES).add_column(0, "s", [[{"a": 1, "b": 2}] * 300]),
    }[kind]
    pq.write_table(table, tmp_path / "a.parquet", 120, **SMALL_PAGES)
    found = vectors_of(opened(tmp_path / "a.parquet"), 77, 290)
    np.testing.assert_array_equal(found, HALVES[77:290])


def test_a_null_value_late_in_a_group_makes_only_its_row_null(tmp_path):
    values = pa.array(HALVES.reshape(-1), mask=np.arange(HALVES.size) == 7 * 200 + 3)
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values, 7)})
    pq.write_table(table, tmp_path / "a.parquet", **SMALL_PAGES)
    assert_reads(tmp_path / "a.parquet", np.where(np.arange(300)[:, None] == 200, 0, HALVES))


def test_ragged_rows_whose_lengths_add_up_are_refused(tmp_path):
    offsets = np.arange(0, HALVES.size + 1, 7) + (np.arange(301) == 201)
    table = pa.table({"embedding": pa.ListArray.from_arrays(offsets, HALVES.reshape(-1))})
    pq.write_table(table, tmp_path / "a.parquet", **SMALL_PAGES)
    assert_refused(tmp_path / "a.parquet", "has 8 values in row 200")


def test_a_failed_checksum_is_refused(tmp_path):
    content = bytearray(saved(arrow_table(HALVES), compression="none", write_page_checksum=True))
    content[100] ^= 1
    (tmp_path / "a.parquet").write_bytes(content)
    assert_refused(tmp_path / "a.parquet", "checksum")


def test_a_group_of_large_rows_is_read_and_copied_a_few_rows_at_a_time(tmp_path):
    cells = [bytes([n]) * (1 << 20) for n in range(50)]
    pq.write_table(pa.table({"image": cells}), path := str(tmp_path / "images.parquet"))
    read = list(FORMAT.open_table(path).records(0, 50, ["image"]))
    copied = [batch for batch, _ in FORMAT.open_whole([path])[0].batches()]
    for batches in read, copied:
        assert [cell for one in batches for cell in one["image"].to_pylist()] == cells
        assert max(map(len, batches)) <= 16
