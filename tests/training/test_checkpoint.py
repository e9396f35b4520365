"""Checkpoints of format 1, and the rows that follow them in every later version."""

import hashlib

import numpy as np
import pytest
from torch.utils.data import ConcatDataset

from daskdedup import streams
from daskdedup.training import (
    CostBalancedSampler,
    DistributedWeightedSampler,
    MixtureSampler,
    StreamSampler,
)

AMOUNTS = np.arange(500) ** 2 % 211
PARTS = ConcatDataset([range(400), range(9)])
OPTIONS = {"num_replicas": 3, "rank": 1, "seed": 7}
SAMPLERS = {
    "stream": lambda: StreamSampler(streams.arange(500).shuffle(1), **OPTIONS),
    "weighted": lambda: DistributedWeightedSampler(range(500), AMOUNTS, **OPTIONS),
    "mixture": lambda: MixtureSampler(PARTS, [2, 1.1], **OPTIONS),
    "balanced": lambda: CostBalancedSampler(AMOUNTS, power=2, **OPTIONS),
    "batches": lambda: CostBalancedSampler(AMOUNTS, power=1.5, batch_size=4, **OPTIONS),
}

# For each sampler: the fingerprint in its checkpoint, the next rows, and a digest of the rest.
GOLDEN = {
    "stream": ("ba33968cd3cb7553c974bc8bb57a21ca", [214, 78, 458], "895701e3a08b"),
    "weighted": ("728211678539ab0d4c1ddf370627863f", [137, 258, 268], "c4cb7f4a70ef"),
    "mixture": ("58d3535c9189ae45049e088824a7749c", [178, 403, 401], "692ca9ba24b4"),
    "balanced": ("c4a5614af2bae16ac2e650ff01557d9b", [436, 14, 259], "29dac9fd60ae"),
    "batches": ("1625c19dba07f46b03c4305ff8428b91", [365, 422, 305], "f19126f8b236"),
}


def resume(name, fingerprint):
    sampler = SAMPLERS[name]()
    ranks = 3 if isinstance(sampler, CostBalancedSampler) else None
    saved = {"format": 1, "stream": fingerprint, "epoch": 3, "position": 30, "ranks": ranks}
    sampler.load_state_dict(saved)
    rows = list(sampler)
    return fingerprint, rows[:3], hashlib.sha256(repr(rows).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_saved_checkpoint_goes_on_with_the_same_rows(name):
    assert resume(name, GOLDEN[name][0]) == GOLDEN[name]
