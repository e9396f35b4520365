import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskdedup
from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import StreamSampler
from tests.cases import embeddings, write_parquet

ROWS = 2500  # Three blocks.
IDS = [f"cat/{row}.jpg" for row in range(ROWS)]
KEPT = np.arange(ROWS) % 3 > 0


@dataclass
class Named:
    ids: Any

    def __len__(self):
        return len(self.ids)


@pytest.fixture(scope="module")
def match(tmp_path_factory, client):
    results = {}

    def stream(dataset, ids=IDS):
        if (key := tuple(ids or ())) not in results:
            pipeline = daskdedup.read(embeddings(ROWS, 4), ids=ids)
            kept = pipeline.filter(lambda table: KEPT[table["row"]])
            results[key] = kept.run(tmp_path_factory.mktemp("run"), client=client, progress=False)
        return results[key].select().stream(dataset).to_numpy().tolist()

    return stream


@pytest.mark.parametrize("container", [list, np.array, pa.array])
def test_the_same_ids_give_the_runs_own_rows(match, container):
    assert match(Named(container(IDS))) == np.flatnonzero(KEPT).tolist()


def test_a_dataset_in_another_order_gives_the_same_items(match):
    ids = sorted(IDS)
    assert [ids[index] for index in match(Named(ids))] == np.array(IDS)[KEPT].tolist()


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (IDS[1:], r"1 missing \(such as 'cat/0.jpg'\)\."),
        ([*IDS, "dog/0.jpg"], r": 1 new \(such as 'dog/0.jpg'\)"),
        ([*IDS[:-1], "cat/x.jpg"], "1 missing .* and 1 new"),
        ([IDS[7], *IDS], "the dataset has the id 'cat/7.jpg' more than once"),
        ([1, *IDS[1:]], "not all integers or all strings"),
    ],
)
def test_a_changed_dataset_is_refused(match, ids, message):
    with pytest.raises(InputError, match=message):
        match(Named(ids))


@pytest.mark.parametrize("kind", [pa.table, pd.DataFrame, lambda c: pa.table(c).to_pylist()])
def test_a_dataset_is_matched_by_its_column_of_ids(match, kind):
    ids = sorted(IDS)
    assert [ids[index] for index in match(kind({"id": ids}))] == np.array(IDS)[KEPT].tolist()


def test_files_that_other_tools_order_otherwise_are_warned_of(run, tmp_path):
    paths = [write_parquet(tmp_path / f"part.{n}.parquet", np.eye(3)[[n % 3]]) for n in (1, 2, 10)]
    result, frame = run(daskdedup.read(tmp_path)), pd.read_parquet(tmp_path)
    message = r"part\.2\.parquet was read before \S+part\.10\.parquet, and pandas"
    assert frame["embedding"][1].argmax() == 10 % 3
    assert "and pandas" in result.summary["warnings"][0]
    for use in result.select().stream, result.select().apply:
        with pytest.warns(RuntimeWarning, match=message) as caught:
            use(frame)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        listed = run(daskdedup.read(paths))
        assert (len(listed.select().apply(frame)), listed.summary["warnings"]) == (3, [])


def test_with_no_ids_on_either_side_the_lengths_must_agree(match):
    assert match(range(ROWS), ids=None) == np.flatnonzero(KEPT).tolist()
    with pytest.raises(InputError, match="2,499 items and the run 2,500 rows"):
        match(range(ROWS - 1), ids=None)


def test_ids_on_one_side_only_are_not_matched_by_position(match):
    with pytest.raises(InputError, match="a range has no `ids`"):
        match(range(ROWS))
    with pytest.raises(InputError, match="has no ids to match"):
        match(Named(IDS), ids=None)


@pytest.mark.parametrize(
    "take", [streams.of, lambda rows: streams.mix([rows], [1], 5), StreamSampler]
)
def test_a_selection_in_place_of_its_stream_is_told_so(client, tmp_path, take):
    run = daskdedup.read(embeddings(10)).run(tmp_path / "run", client=client, progress=False)
    with pytest.raises(InputError, match=r"is a Selection: give its \.stream\(\)"):
        take(run.select())
