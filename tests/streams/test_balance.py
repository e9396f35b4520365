import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.streams.balance import deal


def heaviest(costs, order, world):
    return max(costs[order[rank::world]].sum() for rank in range(world))


@settings(deadline=None)
@given(st.lists(st.floats(0, 1e6), max_size=60), st.integers(1, 9))
def test_every_row_is_dealt_once_and_swaps_never_hurt(costs, world):
    costs = np.array(costs)
    order = deal(costs, world)
    assert sorted(order) == list(range(len(costs)))
    greedy = heaviest(costs, deal(costs, world, swaps=0), world)
    assert heaviest(costs, order, world) <= greedy * (1 + 1e-9)


def test_small_plans_are_on_average_within_a_percent_of_the_best_of_all_orders():
    orders, ratios = np.array(list(itertools.permutations(range(7)))), []
    for costs in np.random.default_rng(0).random((100, 7)):
        best = np.max([costs[orders[:, rank::3]].sum(axis=1) for rank in range(3)], axis=0).min()
        ratios.append(heaviest(costs, deal(costs, 3), 3) / best)
    assert np.mean(ratios) <= 1.01


@pytest.mark.parametrize(("rows", "world"), [(301, 8), (20_011, 64)])
@pytest.mark.parametrize("shape", ["uniform", "squared", "lognormal", "two sizes", "one large"])
def test_loads_are_within_a_percent_of_the_lower_bound(shape, rows, world):
    rng = np.random.default_rng(0)
    costs = {
        "uniform": rng.random(rows),
        "squared": rng.integers(20, 2000, rows) ** 2.0,
        "lognormal": rng.lognormal(0, 1.2, rows),
        "two sizes": rng.choice([1, 30], rows) * rng.uniform(1, 2, rows),
        "one large": np.append(rng.random(rows - 1), rows / world / 4),
    }[shape]
    assert heaviest(costs, deal(costs, world), world) <= 1.01 * costs.sum() / world
