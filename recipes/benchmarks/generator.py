"""Seeded vectors that resemble text embeddings, in blocks, at any size in constant memory.

A row is a common mean plus three Gaussian parts: its topic's, its family's and its own. Rows of one
family are near-duplicates. Each row draws its family independently, so rows come shuffled.

The constants are fitted to `corpora.descriptions()`: its spectrum, its cosines between random
pairs, and its share of duplicates at each eps. Of the two real sets that one has the flatter
spectrum, which is the harder case for a search that relies on the leading axes.
"""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

BLOCK = 1024  # Rows made at a time. Changing it changes the data.
MEAN_SHARE = 0.115  # The squared length of the mean row.
DECAY, CUTOFF = 0.39, 0.36  # Axis i has variance i ** -DECAY * exp(-i / (CUTOFF * width)).
TOPICS, ZIPF_OFFSET = 10_000, 2  # Topic t has a size of about 1 / (t + ZIPF_OFFSET).
TOPIC_SHARE = (0.2, 0.7)  # The range of the share of a family's variance that its topic explains.
FAMILIES_PER_ROW = 0.6  # A fixed ratio, which keeps the duplicate share the same at any size.
# The cosine distance inside a family, at evenly spaced quantiles. The first tenth are plain copies.
SPREADS = (0.0, 0.0, 0.03, 0.06, 0.10, 0.14, 0.19, 0.24, 0.29, 0.34, 0.40)


def topical(
    rows: int, width: int, seed: int, shard: int = 0, shards: int = 1
) -> Iterator[np.ndarray]:
    """Blocks of unit float32 rows, `rows` in all. Several processes can each make one `shard`."""
    random = np.random.default_rng(seed)
    axis = np.arange(1, width + 1)
    variance = axis**-DECAY * np.exp(-axis / (CUTOFF * width))
    rotation = np.linalg.qr(random.standard_normal((width, width)))[0]
    scale = np.sqrt(variance / variance.sum() * (1 - MEAN_SHARE))
    mixing = (scale[:, None] * rotation).astype(np.float32)
    mean = normalised(random.standard_normal((1, width), np.float32)) * MEAN_SHARE**0.5
    topics = random.standard_normal((TOPICS, width), np.float32)
    bell = np.array([NormalDist().inv_cdf((i + 0.5) / 2**16) for i in range(2**16)], np.float32)
    salt = random.integers(2**63, dtype=np.uint64)
    random = np.random.default_rng([seed, 3, shard]) if shard else random

    for start in range(shard * BLOCK, rows, shards * BLOCK):
        size = min(BLOCK, rows - start)
        # Squaring gives family sizes a power-law tail: most have one row, the largest sqrt(rows).
        family = (random.random(size) ** 2 * rows * FAMILIES_PER_ROW).astype(np.uint64)
        traits = _hashed(family, width + 3, salt)
        place, pull, spread = (traits[:, width:].T + 0.5) / 2**16
        topic = (ZIPF_OFFSET * ((1 + TOPICS / ZIPF_OFFSET) ** place - 1)).astype(int)
        of_topic = np.interp(pull, (0, 1), TOPIC_SHARE)
        spread = np.interp(spread, np.linspace(0, 1, len(SPREADS)), SPREADS) / (1 - MEAN_SHARE)
        of_row = np.minimum(spread * random.uniform(0.5, 1.5, size), 1 - of_topic)
        shares = np.stack([of_topic, 1 - of_topic - of_row, of_row])
        weights = np.sqrt(shares).astype(np.float32)[:, :, None]
        latent = weights[0] * topics[topic]
        latent += weights[1] * bell.take(traits[:, :width])
        latent += weights[2] * bell.take(
            random.integers(2**16, size=(size, width), dtype=np.uint16)
        )
        yield normalised(latent @ mixing + mean)


def flooded(copies: int, others: int, width: int, noise: float, seed: int) -> Iterator[np.ndarray]:
    """Blocks of `others` topical rows and, at random places among them, `copies` of one more.

    Each copy has isotropic noise added, `noise` times as long as the row.
    """
    random = np.random.default_rng([seed, 1])
    original, *rest = np.concatenate(list(topical(others + 1, width, seed)))
    source = random.permutation(copies + others)  # Values from `others` up stand for copies.
    for start in range(0, len(source), BLOCK):
        sources = source[start : start + BLOCK]
        block = original + noise * normalised(random.standard_normal((len(sources), width), "f4"))
        for place in np.flatnonzero(sources < others):
            block[place] = rest[sources[place]]
        yield normalised(block)


def copied(copies: int, others: int, width: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of `others` distinct topical rows and, at random places, `copies` of some of them."""
    random = np.random.default_rng([seed, 2])
    # About one topical row in twenty is a plain copy already, so some are made to spare.
    rows = np.concatenate(list(topical(others + others // 4 + 16, width, seed)))
    firsts = np.sort(np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1])[:others]
    repeated = (random.random(copies) ** 3 * others).astype(int)
    repeated[: copies // 3] = 0
    source = random.permutation(np.concatenate([firsts, firsts[repeated]]))
    for start in range(0, len(source), BLOCK):
        yield rows[source[start : start + BLOCK]]


def isotropic(rows: int, width: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of rows drawn evenly from the unit sphere."""
    random = np.random.default_rng(seed)
    for start in range(0, rows, BLOCK):
        yield normalised(random.standard_normal((min(BLOCK, rows - start), width), np.float32))


def normalised(block: np.ndarray) -> np.ndarray:
    return block / np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]


def _hashed(keys: np.ndarray, count: int, salt: np.uint64) -> np.ndarray:
    """`count` uniform uint16 values a key (SplitMix64), so that no family has to be stored."""
    words = -(-count // 4)
    x = (keys[:, None] * words + np.arange(words, dtype=np.uint64)) * 0x9E3779B97F4A7C15 + salt
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return (x ^ (x >> 31)).view(np.uint16)[:, :count]
