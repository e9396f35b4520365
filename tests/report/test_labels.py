import numpy as np
import pytest

import daskdedup
from daskdedup.report.labels import Fates
from daskdedup.report.thresholds import Slider
from tests.cases import decisions
from tests.report.pages import chain_of, walks


def arc(rows):
    """One long chain: each row's closest earlier row is the one before, at any distance."""
    angles = np.random.default_rng(0).uniform(1e-4, 3e-3, rows).cumsum()
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    ("vectors", "options"), [(walks(1500), {"count": 700}), (arc(1200), {"eps": 1e-5})]
)
def test_every_rows_survivor_is_the_exports(run, vectors, options):
    done = run(daskdedup.read(vectors).dedup(keep="first", **options))
    slider = Slider.of(done._result)
    fates, rows = Fates.of(slider, range(done.rows)), range(0, done.rows, 7)
    for stop in {slider.own, *range(0, len(slider.values), 13)}:
        found = decisions(done, eps=None if stop == slider.own else slider.values[stop])
        assert [not fates.goes(row, stop) for row in range(done.rows)] == found["keep"].tolist()
        assert [fates.end(row, stop) for row in rows] == [chain_of(found, row)[-1] for row in rows]
