import os
import pickle

import dask.array as da
import fsspec
import numcodecs
import numpy as np
import pytest
import zarr

from daskdedup.errors import InputError
from daskdedup.ingest.source import open_source
from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    assert_refused,
    opened,
    vectors_of,
    write,
)


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "i1"])
@pytest.mark.parametrize("order", "CF")
def test_npy_keeps_values_and_precision_in_any_byte_and_memory_order(tmp_path, dtype, order):
    vectors = (30 * VECTORS).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", vectors)
    assert assert_reads(tmp_path / "a.npy", vectors).dtype == np.dtype(dtype).name


@pytest.mark.parametrize("order", "CF")
def test_npy_behind_a_url_is_read_in_ranges(tmp_path, order):
    url = f"memory://{tmp_path.name}/a.npy"
    with fsspec.open(url, "wb") as file:
        np.save(file, np.asarray(VECTORS, order=order))
    np.testing.assert_array_equal(vectors_of(opened(url), 3, 9), VECTORS[3:9])


def test_bfloat16_saved_by_numpy_becomes_float32(tmp_path):
    upper = (VECTORS.view("u4") >> 16).astype("u2")
    np.save(tmp_path / "a.npy", upper.view("V2"))
    assert_reads(tmp_path / "a.npy", (VECTORS.view("u4") & 0xFFFF0000).view("f4"))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones(3), "has shape (3,)"),
        (np.ones((2, 3, 4)), "has shape (2, 3, 4)"),
        (np.ones((2, 0)), "has 0 values a row"),
        (np.ones((2, 3), complex), "must be real numbers"),
        (np.array([["a"]]), "must be real numbers"),
        (np.ones(2, [("id", "i8"), ("v", "f4", 3)]), "fields ('id', 'v')"),
    ],
    ids=range(6),
)
def test_an_array_that_is_not_a_matrix_of_numbers_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    assert_refused(tmp_path / "a.npy", cause)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz_gives_its_matrix_and_its_ids(tmp_path, save, order):
    save(tmp_path / "a.npz", np.asarray(VECTORS, order=order), ids=IDS, model="x", n=np.ones(3))
    source = assert_reads(tmp_path / "a.npz", VECTORS, IDS)
    np.testing.assert_array_equal(vectors_of(source, 5, 7), VECTORS[5:7])


def test_two_matrices_need_a_choice(tmp_path):
    np.savez(tmp_path / "a.npz", image=VECTORS, text=-VECTORS)
    assert_refused(tmp_path / "a.npz", "from ['image', 'text']")
    assert_reads(tmp_path / "a.npz", -VECTORS, vectors="Text")


def test_objects_are_refused_and_never_unpickled(tmp_path):
    traps = np.array([Trap(tmp_path / "sprung")] * 12)
    np.save(tmp_path / "a.npy", traps)
    np.savez(tmp_path / "b.npz", traps)
    np.savez(tmp_path / "c.npz", VECTORS, ids=traps)
    for name in ("a.npy", "b.npz", "c.npz"):
        assert_refused(tmp_path / name, "pickled objects")
    assert_refused(write(tmp_path / "d.npy", pickle.dumps(traps[0])), "has no header")
    np.savez(tmp_path / "e.npz", VECTORS, unused=traps)
    assert_reads(tmp_path / "e.npz")
    assert not (tmp_path / "sprung").exists()


def test_a_zarr_array_with_pickle_as_its_codec_is_never_decoded(tmp_path):
    path = tmp_path / "a.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("vectors", data=VECTORS)
    group.create_array("id", shape=(12,), dtype=str, compressors=numcodecs.Pickle())
    write(path / "id/0", pickle.dumps(Trap(tmp_path / "sprung")))
    assert_refused(path, "pickled objects")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_arrays_and_groups_are_read(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    array = group.create_array("data", data=VECTORS, chunks=(5, 2))
    group.create_array("id", shape=(12,), dtype=str)[:] = IDS
    source = assert_reads(tmp_path / "a.zarr", VECTORS, IDS)
    np.testing.assert_array_equal(vectors_of(source, 3, 11), VECTORS[3:11])
    assert_reads(tmp_path / "a.zarr/data")
    np.testing.assert_array_equal(vectors_of(open_source(array)), VECTORS)


def test_zarr_chunked_by_column_still_comes_in_bounded_batches(tmp_path, tune):
    tune(array_batch_bytes=100)
    zarr.create_array(tmp_path / "a.zarr", data=VECTORS, chunks=(12, 1))
    (part,) = assert_reads(tmp_path / "a.zarr").chain.parts
    assert [len(batch) for batch in part.vectors(0, 12)] == [5, 5, 2]


def test_a_damaged_zarr_chunk_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VECTORS)
    write(tmp_path / "a.zarr/c/0/0", b"damaged")
    assert_refused(tmp_path / "a.zarr", "not a readable")


@pytest.mark.parametrize("make", [np.asfortranarray, np.ndarray.tolist, da.from_array])
def test_arrays_in_memory_are_read(make):
    np.testing.assert_array_equal(vectors_of(open_source(make(VECTORS))), VECTORS)


def test_an_array_has_the_identity_of_its_content():
    identities = [open_source(array).identity for array in (VECTORS, VECTORS.copy(), -VECTORS)]
    assert identities[0] == identities[1] != identities[2]


def test_ragged_lists_are_refused():
    with pytest.raises(InputError, match="not a 2-D array"):
        open_source([[1, 2], [3]])


def test_a_row_with_a_masked_value_is_null():
    source = open_source(np.ma.masked_invalid([[1, 2], [np.nan, 1]]))
    assert np.concatenate(list(source.chain.parts[0].vectors(0, 2))).tolist() == [[1, 2], [0, 0]]


def test_a_change_behind_a_link_inside_a_zarr_group_is_noticed(tmp_path):
    array = zarr.create_array(tmp_path / "real.zarr", data=VECTORS)
    zarr.create_group(tmp_path / "group.zarr")
    (tmp_path / "group.zarr/embedding").symlink_to(tmp_path / "real.zarr")
    (tmp_path / "real.zarr/loop").symlink_to(tmp_path / "real.zarr")
    before = open_source((str(tmp_path / "group.zarr"),)).identity
    array[:] = 1
    assert open_source((str(tmp_path / "group.zarr"),)).identity != before


def test_a_second_array_in_one_npy_file_is_not_silently_lost(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, VECTORS[:6])
        np.save(file, VECTORS[6:])
    assert_refused(tmp_path / "a.npy", "248 bytes after its array of (6, 5)")


def test_quantised_vectors_are_told_from_their_scales_and_tokens(tmp_path):
    codes = (30 * VECTORS).astype("int8")
    np.savez(tmp_path / "a.npz", codes=codes, scale=np.ones((12, 1)), tokens=np.ones((12, 9), int))
    assert_reads(tmp_path / "a.npz", codes)


def test_ids_of_another_shape_are_read_or_refused_but_never_passed_over(tmp_path):
    np.savez(tmp_path / "a.npz", VECTORS, ids=np.array(IDS)[:, None])
    assert_reads(tmp_path / "a.npz", VECTORS, IDS)
    np.savez(tmp_path / "a.npz", VECTORS, ids=np.arange(11))
    assert_refused(tmp_path / "a.npz", '11 values of int64 in "ids", and 12 vectors')


def test_a_zarr_groups_ids_of_two_dimensions_are_not_passed_over(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("x", data=VECTORS)
    group.create_array("ids", data=np.arange(100, 112)[:, None])
    assert_refused(tmp_path / "a.zarr", "ids are a 1-D array")
