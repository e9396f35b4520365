import numpy as np
import pytest

from daskdedup.ingest import columns, repeats
from daskdedup.ingest.source import open_source


def warning(runner, ids):
    source = open_source(np.ones((len(ids), 1)), ids=ids)
    return repeats.repeated_ids(runner, columns.store_ids(runner, source, columns.find_ids(source)))


@pytest.fixture(params=["here", "in parts"])
def way(request, tune):
    tune(fewest_block_rows=64)
    if request.param == "in parts":
        tune(repeats_few_rows=0, bucket_rows=200)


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
    assert "63 is in rows 63 and 64" in warning(runner, [*range(64), *range(63, 699)])
