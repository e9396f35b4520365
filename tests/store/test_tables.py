import pickle

import numpy as np
import pytest

from daskdedup import streams
from daskdedup.errors import DamageError
from daskdedup.store.tables import MappedTable


@pytest.mark.parametrize("size", [0, 50_000])
def test_a_mapped_stream_gives_the_file_s_rows_and_pickles_as_a_path(tmp_path, size):
    rows = np.arange(size) * 3
    np.save(tmp_path / "kept.npy", rows)
    stream = streams.of(MappedTable(str(tmp_path / "kept.npy"), "abc")).shuffle(0)
    assert list(stream) == list(streams.of(rows).shuffle(0))
    assert len(pickle.dumps(stream)) < 1000
    assert list(pickle.loads(pickle.dumps(stream))) == list(stream)


def test_the_given_fingerprint_stands_for_a_file_that_is_not_read(tmp_path):
    one, moved, other = (MappedTable(str(tmp_path / p), f) for p, f in ("ax", "bx", "ay"))
    assert streams.of(one) == streams.of(moved) != streams.of(other)


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("kept.npy", [4, 2])
    table = MappedTable("kept.npy", "abc")
    monkeypatch.chdir(tmp_path.parent)
    assert np.asarray(table).tolist() == [4, 2]


@pytest.mark.parametrize("keep", [None, 0, 40, 200])
def test_a_missing_or_cut_file_is_named(tmp_path, keep):
    path = tmp_path / "kept.npy"
    np.save(path, np.arange(100))
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(DamageError, match=r"kept\.npy"):
        list(streams.of(MappedTable(str(path), "abc")))
