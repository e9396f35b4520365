"""Searches that a back end must answer exactly as the CPU does."""

import numpy as np

from daskdedup.kernels import centroids, codes, leaves
from daskdedup.kernels.backend import CPU
from daskdedup.kernels.pairs import arrange, home_pairs, place
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import principal_axes, sketch
from tests.cases import embeddings


def flood(rows, noise, width=48, others=200):
    """Near-identical rows, shuffled among others."""
    random = np.random.default_rng(1)
    vectors = embeddings(rows + others, width)
    vectors[others:] = vectors[0] * (1 + noise * random.normal(size=(rows, width)))
    return random.permutation(vectors)


def ties(rows):
    """Few directions at many lengths: scores are equal, and no two rows are copies."""
    random = np.random.default_rng(2)
    directions = random.integers(-2, 3, size=(rows // 8, 5)) + np.array([0, 0, 0, 0, 3])
    scales = random.integers(1, 1000, size=(rows, 1))
    return (directions[random.integers(len(directions), size=rows)] * scales).astype(np.float32)


def misleading(triples, width=64):
    """Each last row of three has two keys, nearer to a tie than float16 can tell."""
    random = np.random.default_rng(3)
    frames = np.linalg.qr(random.normal(size=(triples, width, 3))).Q.transpose(2, 0, 1)
    cosines = 0.9 + random.uniform(-3e-5, 3e-5, size=(2, triples, 1))
    keys = cosines * frames[0] + np.sqrt(1 - cosines**2) * frames[1:]
    return np.concatenate([random.permutation(keys.reshape(-1, width)), frames[0]])


def sketched(vectors, index=None):
    return sketch(vectors, principal_axes(vectors[:200])[0], min(7, vectors.shape[1]), index)


def laid_out(vectors, cells=1, labels=1):
    """Keys in a random order, with their sketches, places and cells."""
    random = np.random.default_rng(4)
    words = random.integers(labels, size=len(vectors)), random.permutation(len(vectors))
    order, rows = np.column_stack(words).astype(np.uint64), sketched(vectors)
    cell = (cells * random.random(len(vectors)) ** 3).astype(np.int64)
    keys = arrange(rows, order, cell, cells, label_words=1)
    return keys, rows, place(keys, order), cell


def assert_equal(found, expected):
    for left, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def assert_scans_alike(kernels, vectors, cells=1, labels=1, probes=False, eps=0.1):
    keys, rows, places, cell = laid_out(vectors, cells, labels)
    pairs = [home_pairs(keys, places, cell)]
    if probes:
        visits = np.random.default_rng(5).integers(-1, cells, size=(3, len(vectors)))
        pairs += [home_pairs(keys, places, visited) for visited in visits]
    expected = match(keys, rows, pairs, eps, CPU)
    assert len(expected.queries)
    assert_equal(match(keys, rows, pairs, eps, kernels), expected)


def assert_assigns_alike(kernels, vectors, means, index=None):
    index = np.arange(len(vectors)) if index is None else index
    given = vectors, index, centroids.prepare(means, np.empty((0, 0)), 0)
    assert_equal(kernels.assign(*given), CPU.assign(*given))


def lens_for(vectors, eps=0.1):
    return codes.focus(vectors[:500], principal_axes(vectors[:500])[0], eps)


def assert_encodes_alike(kernels, vectors, index=None, lens=None):
    index, lens = np.arange(len(vectors)) if index is None else index, lens or lens_for(vectors)
    given = vectors, index, lens.axes, lens.offsets
    assert_equal(kernels.encode(*given), CPU.encode(*given))


def coded(vectors, effort=0):
    """The rows' codes, and the reach that finds their duplicates."""
    lens = lens_for(vectors)
    made, _ = codes.encode(vectors, np.arange(len(vectors)), lens.axes, lens.offsets)
    return made, leaves.reach(0.1 * lens.scale**2, effort)


def binned(sizes, labels=1, roles=(0, 0, 0, 1), cuts=2):
    """Bins of shuffled rows. `roles` gives the chances of none, a key, a query and both."""
    random = np.random.default_rng(6)
    return [
        leaves.Bin(
            rows,
            random.choice(4, len(rows), p=roles).astype(np.uint8),
            np.array([0, *np.sort(random.integers(len(rows) + 1, size=labels - 1)), len(rows)]),
            random.integers(-(2**63), 2**63, size=cuts),
        )
        for rows in np.split(random.permutation(sum(sizes)), np.cumsum(sizes)[:-1])
    ]


def assert_nominates_alike(kernels, made, reach, bins=None, name=None):
    bins = bins or binned([len(made)])
    expected = list(CPU.nominate(made, bins, reach, None))
    assert any(len(queries) for queries, _ in expected)
    for found, right in zip(kernels.nominate(made, bins, reach, name), expected, strict=True):
        assert_equal(found, right)


def assert_routes_alike(kernels, made, counts):
    cuts = [unit_rows(made[n::2][:count] - np.float32(63.5)) for n, count in enumerate(counts)]
    assert_equal([kernels.route(made, cuts)], [CPU.route(made, cuts)])
