"""Files that claim or hold far too much are refused in bounded memory."""

import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from daskdedup.formats.text.decoding import LONGEST_LINE
from tests.formats.inputs import VECTORS, arrow_table, assert_refused, write


def npy(shape, descr="<f4", values=b"\1" * 64):
    file = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_2_0(file, header)
    return file.getvalue() + values


def npz(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
    return file.getvalue()


def safetensors(shape, offsets):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(64)


WIDE = ",".join(["0.5"] * 65_537)
CLAIMS = {
    "rows.npy": (npy((10**12, 4)), "cannot hold (1000000000000, 4)"),
    "overflow.npy": (npy((2**62, 2**62)), "cannot hold"),
    "negative.npy": (npy((-1, 4)), "damaged"),
    "header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "not a readable .npy"),
    "wide.npy": (npy((1, 65_537), "|i1", bytes(65_537)), "65,537 values a row: give 1 to 65,536"),
    "empty-rows.npy": (npy((10**15, 0)), "0 values a row"),
    "rows.npz": (npz(npy((10**12, 4))), "cannot hold"),
    "header.safetensors": (b"\xff" * 64, "claims a header"),
    "rows.safetensors": (safetensors([10**12, 4], [0, 16 * 10**12]), "cannot hold"),
    "before.safetensors": (safetensors([1, 4], [-16, 0]), "cannot hold"),
    "footer.parquet": (b"PAR1" + bytes(64) + b"\xff\xff\xff\x7fPAR1", "not a readable Parquet"),
    "message.arrow": (b"\xff\xff\xff\xff\xf0\xff\xff\x7f" + bytes(64), "not a readable Arrow"),
    "wide.jsonl": (f"[{WIDE}]".encode(), "65,537 values a row"),
    "wide.csv": (f"{WIDE},{WIDE}".encode(), "over 131,072 columns"),
    "wide-list.csv": (f'embedding\n"[{WIDE},{WIDE}]"'.encode(), "give 1 to 65,536"),
}


def peak_while_refusing(path, cause, **options):
    tracemalloc.start()
    try:
        assert_refused(path, cause, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CLAIMS)
def test_an_excessive_claim_is_refused(tmp_path, name):
    content, cause = CLAIMS[name]
    assert peak_while_refusing(write(tmp_path / name, content), cause) < 100e6


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz"])
def test_an_endless_line_is_refused_before_it_is_loaded(tmp_path, name):
    path = write(tmp_path / name, gzip.compress(b"7" * (1 << 22), 1) * 512)
    assert peak_while_refusing(path, "line 1 is over 67,108,864") < 3 * LONGEST_LINE


def test_a_parquet_list_that_is_too_wide_is_refused(tmp_path):
    pq.write_table(arrow_table(np.ones((1, 65_537), "int8")), tmp_path / "a.parquet")
    assert_refused(tmp_path / "a.parquet", "65,537 values a row")


def test_a_zarr_chunk_too_large_to_decode_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**10, 4), chunks=(10**10, 4), dtype="f4")
    assert_refused(tmp_path / "a.zarr", "smaller chunks")


def test_an_array_of_huge_ids_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS[:1])
    ids = write(tmp_path / "ids.npy", npy((1,), "|S300000", b"x" * 300_000))
    assert_refused(tmp_path / "a.npy", "the limit is 65,536", ids_file=str(ids))
