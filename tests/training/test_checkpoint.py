"""Stored checkpoints, and the rows that follow them in every later version. Never edit them."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import ConcatDataset

from daskdedup import streams
from daskdedup.training import (
    CostBalancedSampler,
    DistributedWeightedSampler,
    EpochLoader,
    MixtureSampler,
    StreamSampler,
)

STORED = Path(__file__).parents[1] / "stored" / "checkpoints" / "format-1"
AMOUNTS = np.arange(500) ** 2 % 211
PARTS = ConcatDataset([range(400), range(9)])
OPTIONS = {"num_replicas": 3, "rank": 1, "seed": 7}
SAMPLERS = {
    "stream": lambda: StreamSampler(streams.arange(500).shuffle(1), **OPTIONS),
    "weighted": lambda: DistributedWeightedSampler(range(500), AMOUNTS, **OPTIONS),
    "mixture": lambda: MixtureSampler(PARTS, [2, 1.1], **OPTIONS),
    "endless": lambda: MixtureSampler(PARTS, [2, 1.1], endless=True, **OPTIONS),
    "balanced": lambda: CostBalancedSampler(AMOUNTS, power=2, **OPTIONS),
    "batches": lambda: CostBalancedSampler(AMOUNTS, power=1.5, batch_size=4, **OPTIONS),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("in_loader", [False, True])
def test_a_stored_checkpoint_goes_on_with_the_same_rows(name, in_loader):
    stored, reader = json.loads((STORED / f"{name}.json").read_text()), SAMPLERS[name]()
    if in_loader:
        reader = EpochLoader(range(500), None, sampler=reader)
    reader.load_state_dict(stored["checkpoint"])
    assert list(itertools.islice(reader, 200)) == stored["rows"]
