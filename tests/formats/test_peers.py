"""The files of SemDeDup, NeMo Curator and clip-retrieval."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup.errors import InputError
from tests.formats.inputs import IDS, VECTORS, arrow_table, assert_reads, assert_refused, opened


def test_semdedups_memmaps_are_read_given_their_width(tmp_path):
    VECTORS.tofile(tmp_path / "emb.npy")
    np.array(IDS, "S24").tofile(tmp_path / "paths.npy")
    for path in (tmp_path / "emb.npy", tmp_path):
        assert_reads(path, VECTORS, IDS, dim=5, ids_file=str(tmp_path / "paths.npy"))
    assert_refused(tmp_path / "emb.npy", "--dim")
    assert_refused(tmp_path / "emb.npy", "240 bytes, which is no whole number of rows of 7", dim=7)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", np.float16])
def test_a_memmap_has_the_type_that_is_named(tmp_path, dtype):
    (vectors := (30 * VECTORS).astype(dtype)).tofile(tmp_path / "emb.dat")
    assert assert_reads(tmp_path, vectors, dim=5, dtype=dtype).dtype == vectors.dtype


def test_a_memmap_may_be_bfloat16(tmp_path):
    np.array([0x3F80, 0xC000], "<u2").tofile(tmp_path / "emb")
    assert_reads(tmp_path / "emb", [[1, -2]], dim=2, dtype="bfloat16")


def test_a_memmap_read_another_way_is_another_input(tmp_path):
    VECTORS.tofile(tmp_path / "emb.npy")
    assert opened(tmp_path, dim=5).identity != opened(tmp_path, dim=10).identity


def test_a_header_is_never_read_as_values(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    assert_reads(tmp_path / "a.npy", dim=5)
    assert_refused(tmp_path / "a.npy", "has 5 values a row, and dim is 4", dim=4)


@pytest.mark.parametrize("option", [{"dim": 0}, {"dim": 10**9}, {"dim": 2.5}, {"dtype": "object"}])
def test_an_impossible_width_or_type_is_refused(tmp_path, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} is"):
        opened(tmp_path, **option)


def test_curators_columns_are_found(tmp_path):
    table = arrow_table(id=IDS, tokens=[[1]] * 12).rename_columns(["embeddings", "id", "tokens"])
    pq.write_table(table, tmp_path / "part.0.parquet")
    assert_reads(tmp_path, VECTORS, IDS)


@pytest.fixture
def retrieval(tmp_path):
    for name in ("img_emb", "metadata"):
        (tmp_path / name).mkdir()
    for n in range(12):
        np.save(tmp_path / f"img_emb/img_emb_{n}.npy", VECTORS[n : n + 1])
        table = pa.table({"image_path": IDS[n : n + 1], "caption": ["a cat"]})
        pq.write_table(table, tmp_path / f"metadata/metadata_{n:02}.parquet")
    return tmp_path


def test_clip_retrievals_metadata_is_paired_by_shard_number(retrieval):
    source = assert_reads(retrieval, VECTORS, IDS)
    assert source.table.chain.parts[0].schema.names == ["image_path", "caption"]
    pq.write_table(pa.table({"image_path": ["x"]}), retrieval / "metadata/metadata_03.parquet")
    with pytest.raises(InputError, match=r"metadata_03\.parquet changed"):
        source.require_unchanged()


@pytest.mark.parametrize(
    ("gone", "cause"),
    [
        (["img_emb/img_emb_3.npy"], "img_emb has a gap: shard 3"),
        (["metadata/metadata_11.parquet"], "metadata has a gap: shard 11"),
        (["img_emb/img_emb_3.npy", "metadata/metadata_03.parquet"], "has a gap: shard 3"),
    ],
)
def test_a_gap_in_clip_retrievals_shards_is_refused(retrieval, gone, cause):
    for name in gone:
        (retrieval / name).unlink()
    assert_refused(retrieval, cause)


def test_unequal_counts_in_a_pair_are_refused_even_if_the_totals_agree(retrieval):
    np.save(retrieval / "img_emb/img_emb_0.npy", VECTORS[:0])
    np.save(retrieval / "img_emb/img_emb_1.npy", VECTORS[:2])
    assert_refused(retrieval, "metadata_00.parquet has 1 rows")


def test_image_and_text_vectors_need_a_choice(retrieval):
    (retrieval / "text_emb").mkdir()
    for n in range(12):
        np.save(retrieval / f"text_emb/text_emb_{n}.npy", -VECTORS[n : n + 1])
    assert_refused(retrieval, "(--vectors) from ['img_emb', 'text_emb']")
    assert_reads(retrieval, -VECTORS, IDS, vectors="text_emb")
    assert_reads(retrieval / "img_emb")
