import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client

from daskdedup import streams
from daskdedup.errors import DamageError, InputError
from daskdedup.sampling.weights import weight_table
from daskdedup.store.tables import open_weight_table
from daskdedup.streams.weights import tabulate

WEIGHTS = np.random.default_rng(0).lognormal(size=300_001).astype(np.float32)
WEIGHTS[60_000:140_000] = 0


@pytest.fixture
def several_units(tune):
    tune(weights_unit_blocks=2)


def stored(kind, folder):
    np.save(folder / "weights.npy", WEIGHTS)
    array = zarr.create_array(folder / "weights.zarr", data=WEIGHTS, chunks=(70_001,))
    return {
        "array": WEIGHTS,
        "zarr": array,
        "dask": da.from_array(WEIGHTS, chunks=41_000),
        "zarr path": folder / "weights.zarr",
        "npy path": str(folder / "weights.npy"),
    }[kind]


@pytest.mark.usefixtures("several_units")
@pytest.mark.parametrize("kind", ["array", "zarr", "dask", "zarr path", "npy path"])
def test_a_table_on_disk_is_the_table_in_memory_to_the_last_bit(tmp_path, kind):
    table = weight_table(stored(kind, tmp_path), tmp_path / "table")
    assert (tabulate(table).cumulative.values == tabulate(WEIGHTS).cumulative.values).all()
    for method in "independent", "even", "distinct":
        on_disk, in_memory = (streams.weighted(w, 500, 1, method) for w in (table, WEIGHTS))
        assert on_disk.fingerprint == in_memory.fingerprint
        assert list(on_disk) == list(in_memory)
        assert len(pickle.dumps(on_disk)) < 2000


@pytest.mark.usefixtures("several_units")
@pytest.mark.parametrize("current", [True, False])
def test_the_given_or_current_client_does_the_work(tmp_path, current):
    local = {"processes": False, "n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(set_as_default=current, protocol="tcp", **local) as client:
        given = None if current else client
        table = weight_table(stored("zarr", tmp_path), tmp_path / "table", client=given)
        assert client.cluster.workers[0].state.executed_count >= 9
    assert tabulate(table).survey == tabulate(WEIGHTS).survey


def test_reading_needs_no_dask(tmp_path):
    stream = streams.weighted(weight_table([1, 0, 2], tmp_path), 20)
    code = (
        "import pickle, sys; print(list(pickle.load(sys.stdin.buffer)));"
        "assert 'dask' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(stream))
    assert json.loads(printed) == list(stream)


def test_the_same_weights_reuse_a_table_and_others_leave_it_alone(tmp_path):
    weight_table([1, 2], tmp_path)
    written = (tmp_path / "cumulative.npy").stat()
    weight_table(np.array([1.0, 2.0]), tmp_path)
    with pytest.raises(InputError, match="other weights"):
        weight_table([2, 1], tmp_path)
    assert (tmp_path / "cumulative.npy").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.usefixtures("several_units")
def test_builders_that_race_all_get_the_table(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda _: weight_table(WEIGHTS, tmp_path / "table"), range(4)))
    assert len({tuple(streams.weighted(table, 50)) for table in tables}) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["table"]


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "weights.npy").write_text("mine")
    with pytest.raises(InputError, match="not a weight table"):
        weight_table([1], tmp_path)
    assert (tmp_path / "weights.npy").read_text() == "mine"


@pytest.mark.usefixtures("several_units")
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.append(WEIGHTS, -1), r"weights\[300001\] is -1"),
        (np.zeros(5), "zero"),
        ([], "empty"),
        (da.ones((2, 2)), "shape"),
        (da.ones(4)[da.ones(4) > 0], "compute_chunk_sizes"),
        ("absent.npy", "cannot read"),
        ("absent.zarr", "cannot read"),
        (da.ones(9).map_blocks(lambda block: np.random.default_rng().random(9)), "changed"),
    ],
)
def test_bad_weights_leave_nothing_behind(tmp_path, monkeypatch, weights, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        weight_table(weights, "table")
    assert not list(tmp_path.iterdir())


def test_a_damaged_absent_or_newer_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a weight table"):
        open_weight_table(tmp_path)
    weight_table([1, 2], tmp_path)
    np.save(tmp_path / "cumulative.npy", [1.0])
    with pytest.raises(DamageError, match=r"cumulative\.npy has 1"):
        open_weight_table(tmp_path)
    (tmp_path / "weight-table.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        open_weight_table(tmp_path)
    (tmp_path / "weight-table.json").write_text("{")
    with pytest.raises(DamageError, match="damaged"):
        open_weight_table(tmp_path)
