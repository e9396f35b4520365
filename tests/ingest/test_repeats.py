import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.stage import Runner
from daskdedup.ingest import columns, repeats
from daskdedup.ingest.source import open_source
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout


@pytest.fixture
def runner(tmp_path, client):
    root, progress = Folder(str(tmp_path)), Progress(False)
    with choose(Where(client), progress) as launch, launch.start(root, []) as cluster:
        yield Runner(root, cluster, progress)


def warning(runner, ids, block=100):
    layout = Layout(len(ids), block)
    wanted = columns.find_ids(open_source(np.ones((len(ids), 1)), ids=ids))
    return repeats.repeated_ids(runner, columns.store(runner, "ids", wanted, layout), layout)


@pytest.fixture(params=["here", "in parts"])
def way(request, tune):
    if request.param == "in parts":
        tune(repeats_few_rows=0, repeats_unit_rows=200)


@pytest.mark.usefixtures("way")
@pytest.mark.parametrize("spell", [lambda n: n - 300, "é{:03}".format], ids=["integers", "strings"])
def test_repeats_are_counted_and_the_earliest_is_shown(runner, spell):
    ids = [spell(int(n)) for n in np.random.default_rng(0).permutation(700)]
    assert warning(runner, ids) is None
    ids[450] = ids[699] = ids[7]
    ids[460] = ids[455]
    expected = f"3 rows repeat the id of an earlier row: {ids[7]!r} is in rows 7 and 450."
    assert warning(runner, ids).startswith(expected)


@pytest.mark.usefixtures("way")
def test_one_id_for_all_rows_is_counted(runner):
    assert warning(runner, ["a"] * 700).startswith("699 rows repeat")


@pytest.mark.usefixtures("way")
def test_rising_ids_need_no_pass_but_a_repeat_at_a_blocks_edge_is_seen(runner):
    assert warning(runner, range(700)) is None
    assert runner.seconds.keys() == {"ids"}
    assert "99 is in rows 99 and 100" in warning(runner, [*range(100), *range(99, 699)])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1))
def test_hashes_that_share_a_word_are_told_apart(pairs):
    high, low = np.array(pairs, np.uint64).T
    rows, none = np.arange(len(pairs)), np.full(len(pairs), repeats._NONE)
    found = repeats._distinct({"high": high, "low": low, "first": rows, "second": none})
    expected = [
        (*pair, *[*(n for n in rows if pairs[n] == pair), repeats._NONE][:2])
        for pair in sorted(set(pairs))
    ]
    assert list(zip(*(values.tolist() for values in found.values()), strict=True)) == expected
