import numpy as np
import pytest

from daskdedup.kernels.gpu.devices import numpy_device
from daskdedup.kernels.gpu.operands import Side, allowance, unit_rows
from daskdedup.kernels.products import norms


def units(vectors, kind):
    side = Side(vectors, np.arange(len(vectors)), norms(vectors))
    return unit_rows(numpy_device(), side, kind, 1 << 20)


@pytest.mark.parametrize("width", [16, 64, 1024])
def test_the_allowance_covers_rows_that_round_the_worst_way(width):
    # All values but one lie just short of halfway up from a power of two, so all round down.
    row = np.full(width, (1 + 0.999 * 2.0**-11) / np.sqrt(width))
    row[-1] = np.sqrt(max(1 - np.square(row[:-1]).sum(), 0))
    (rounded,) = units(row[None], "float16").astype(np.float32)
    assert 0.4 * allowance(width, "float16") < abs(rounded @ rounded - 1)
    assert abs(rounded @ rounded - 1) < allowance(width, "float16")


@pytest.mark.parametrize("step", [1, 2, 9])
def test_items_come_in_their_own_order_and_empty_ones_are_zero(step):
    vectors = np.random.default_rng(0).normal(size=(900, 70))
    rows = np.random.default_rng(1).permutation([-1, -1, *range(0, 900, step)])
    found = unit_rows(numpy_device(), Side(vectors, rows, norms(vectors)[rows]), "float64", 50_000)
    expected = vectors[rows] / np.linalg.norm(vectors[rows], axis=1, keepdims=True)
    np.testing.assert_allclose(found[:, :70], np.where(rows[:, None] < 0, 0, expected))
    assert not found[:, 70:].any()
