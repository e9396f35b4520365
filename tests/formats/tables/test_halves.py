"""Our decoder of float16 Parquet, held against pyarrow's."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.formats.tables.halves import regular_rows
from tests.formats.inputs import arrow_table, assert_reads, assert_refused, opened, vectors_of

HALVES = np.random.default_rng(0).normal(size=(300, 7)).astype(np.float16)
SMALL_PAGES = {"data_page_size": 200, "write_batch_size": 50}


def saved(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def decoded(content, width, footer=None):
    file = pq.ParquetFile(io.BytesIO(footer or content))
    chunk, leaf = file.metadata.row_group(0).column(0), file.schema.column(0)
    rows = regular_rows(io.BytesIO(content), chunk, width, leaf.max_definition_level)
    return np.concatenate([np.empty((0, width), np.float16), *rows])


@given(
    shape=st.tuples(st.integers(1, 60), st.integers(1, 40)),
    bits=st.integers(0, 16),
    repeats=st.sampled_from([1, 20]),
    codec=st.sampled_from(["none", "snappy", "zstd", "gzip", "brotli", "lz4"]),
    version=st.sampled_from(["1.0", "2.0"]),
    checksum=st.booleans(),
)
def test_every_regular_row_is_decoded_bit_for_bit(shape, bits, repeats, codec, version, checksum):
    codes = np.random.default_rng(bits).integers(2**bits, size=shape, dtype=np.uint16)
    codes = np.resize(codes.repeat(repeats), shape)
    options = {"compression": codec, "data_page_version": version, "write_page_checksum": checksum}
    content = saved(arrow_table(codes.view(np.float16)), **options, **SMALL_PAGES)
    np.testing.assert_array_equal(decoded(content, shape[1]).view(np.uint16), codes)


def test_every_float16_fits_one_dictionary():
    codes = np.random.default_rng(0).permutation(2**16).astype(np.uint16).reshape(-1, 256)
    content = saved(arrow_table(codes.view(np.float16)))
    np.testing.assert_array_equal(decoded(content, 256).view(np.uint16), codes)


def test_pyarrow_takes_over_where_the_dictionary_overflows(tmp_path):
    content = saved(arrow_table(HALVES), dictionary_pagesize_limit=2000, **SMALL_PAGES)
    assert 0 < len(decoded(content, 7)) < len(HALVES)
    (tmp_path / "a.parquet").write_bytes(content)
    assert_reads(tmp_path / "a.parquet", HALVES)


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


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_no_damaged_byte_of_a_file_with_checksums_gives_a_wrong_row(version):
    options = {"compression": "none", "data_page_version": version, "write_page_checksum": True}
    content = saved(arrow_table(HALVES[:30]), **options, **SMALL_PAGES)
    stopped = 0
    for at in range(len(content)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << at % 8
        rows = decoded(damaged, 7, content)
        np.testing.assert_array_equal(rows, HALVES[: len(rows)])
        stopped += len(rows) < 30
    assert stopped > HALVES[:30].nbytes


@pytest.mark.parametrize("codec", ["none", "snappy", "brotli", "lz4"])
def test_with_no_checksums_no_damaged_byte_gives_rows_that_pyarrow_would_not(codec):
    values = np.resize(HALVES.reshape(-1)[:40].repeat([1] * 38 + [30, 30]), (14, 7))
    content = saved(arrow_table(values), compression=codec, write_statistics=False)
    chunk = pq.ParquetFile(io.BytesIO(content)).metadata.row_group(0).column(0)
    compared = 0
    for bit in range(8 * chunk.total_compressed_size):
        damaged = bytearray(content)
        damaged[chunk.dictionary_page_offset + bit // 8] ^= 1 << bit % 8
        rows = decoded(damaged, 7, content)
        if len(rows) == len(values) and rows.tobytes() != values.tobytes():
            theirs = pq.ParquetFile(io.BytesIO(damaged)).read(use_threads=False).column(0)
            assert theirs.combine_chunks().flatten().to_numpy().tobytes() == rows.tobytes()
            compared += 1
    assert compared > 100


def test_a_failed_checksum_is_refused(tmp_path):
    content = bytearray(saved(arrow_table(HALVES), compression="none", write_page_checksum=True))
    content[100] ^= 1
    (tmp_path / "a.parquet").write_bytes(content)
    assert_refused(tmp_path / "a.parquet", "checksum")
