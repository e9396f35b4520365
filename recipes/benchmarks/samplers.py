"""Time the samplers beside torch's and Grain's, as one rank of 8, through plain iteration.

python samplers.py [--rows 10000000] [--costs 1000000] [--repeats 3]

Exits with 1 if a goal is missed. The goals are set for the default sizes.
"""

import argparse
import collections
import itertools
import statistics
import sys
import tempfile
import time
import tracemalloc
from functools import lru_cache, partial
from pathlib import Path

import grain
import numpy as np
from timing import table
from torch.utils.data import ConcatDataset, DistributedSampler, WeightedRandomSampler

from daskdedup import streams
from daskdedup.sampling.weights import weight_table
from daskdedup.store.tables import MappedTable
from daskdedup.training import (
    CostBalancedSampler,
    DistributedWeightedSampler,
    MixtureSampler,
    StreamSampler,
)

RANK, WORLD = 3, 8
PLACE = {"num_replicas": WORLD, "rank": RANK}
GRAIN_ROWS = 20_000  # Grain costs the same for each index, so a part of the epoch gives its rate.
BALANCED_RANKS = 64
SHARD_ROWS = 10_000


def measure(make, repeats, limit=None):
    """Median seconds to make a sampler, and median millions of indices a second from it."""
    setups, rates = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        sampler = make()
        made = time.perf_counter()
        for _ in sampler if limit is None else itertools.islice(sampler, limit):
            pass
        rates.append((limit or len(sampler)) / (time.perf_counter() - made) / 1e6)
        setups.append(made - start)
        del sampler  # or the next one is made beside it, in twice the memory
    return statistics.median(setups), statistics.median(rates)


def measure_grain(dataset, repeats):
    """The best of four ways to read it."""
    shard = dataset[RANK::WORLD]
    limit = min(GRAIN_ROWS, len(shard))
    direct = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    ways = [
        lambda: shard,
        lambda: map(shard.__getitem__, range(limit)),
        lambda: shard.to_iter_dataset(direct),
        lambda: itertools.chain.from_iterable(
            shard.batch(1000, batch_fn=list).to_iter_dataset(direct)
        ),
    ]
    return max((measure(way, repeats, limit) for way in ways), key=lambda result: result[1])


def throughput(rows, repeats):
    dataset, weights = range(rows), np.random.default_rng(0).lognormal(size=rows)
    weighted = partial(DistributedWeightedSampler, dataset, weights, **PLACE)
    blocks = [SHARD_ROWS] * -(-rows // SHARD_ROWS)
    ours_and_torch = {
        "shuffle": lambda: StreamSampler(streams.arange(rows).shuffle(0), **PLACE),
        "shuffle, torch": lambda: DistributedSampler(dataset, **PLACE),
        "shuffle by blocks": lambda: StreamSampler(
            streams.arange(rows).shuffle(0, blocks=blocks), **PLACE
        ),
        "weighted": weighted,
        # It knows no ranks, so it is asked for this rank's draws only.
        "weighted, torch": lambda: WeightedRandomSampler(weights, rows // WORLD),
        "weighted, even": partial(weighted, method="even"),
        "weighted, distinct": partial(weighted, replacement=False),
    }
    results = {name: measure(make, repeats) for name, make in ours_and_torch.items()}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "kept.npy"), np.arange(rows))
        kept = streams.of(MappedTable(f"{folder}/kept.npy", "kept")).shuffle(0)  # as a selection's
        results["shuffle, rows on disk"] = measure(lambda: StreamSampler(kept, **PLACE), repeats)
        fresh = (Path(folder, f"table-{number}") for number in itertools.count())
        results["weighted, table on disk"] = measure(
            lambda: DistributedWeightedSampler(
                dataset, weight_table(weights, next(fresh)), **PLACE
            ),
            repeats,
        )
    results["shuffle, Grain"] = measure_grain(grain.MapDataset.range(rows).shuffle(0), repeats)
    for count in 3, 8, 64:
        shares = (1 + np.random.default_rng(0).random(count)).tolist()
        parts = ConcatDataset([range(rows // count)] * count)
        mixture = partial(MixtureSampler, parts, shares, **PLACE)
        results[f"mixture of {count}"] = measure(mixture, repeats)
        sources = [grain.MapDataset.range(rows // count).shuffle(seed) for seed in range(count)]
        theirs = grain.MapDataset.mix(sources, shares)
        results[f"mixture of {count}, Grain"] = measure_grain(theirs, repeats)
    return results


def first_index():
    """Milliseconds and traced MB from nothing to the first index of a trillion shuffled rows."""

    def read():
        return next(iter(StreamSampler(streams.arange(10**12).shuffle(0), **PLACE)))

    start = time.perf_counter()
    read()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds * 1e3, peak / 1e6


def locality(shards, repeats):
    """The most shards in a batch of 256, a cache of 32's reads for each shard, and the rate."""
    stream = streams.arange(shards * SHARD_ROWS).shuffle(0, blocks=[SHARD_ROWS] * shards)
    read, most = lru_cache(32)(lambda shard: None), 0
    for start in range(0, len(stream), 256_000):
        touched = (stream[start : start + 256_000].to_numpy() // SHARD_ROWS).tolist()
        most = max(most, *(len(set(touched[i : i + 256])) for i in range(0, len(touched), 256)))
        collections.deque(map(read, touched), maxlen=0)
    _, rate = measure(lambda: StreamSampler(stream, **PLACE), repeats)
    return most, read.cache_info().misses / shards, rate


def balance(costs, repeats):
    """Seconds from costs to a rank's rows, and the heaviest load's percentage over the bound."""
    make = partial(CostBalancedSampler, costs, num_replicas=BALANCED_RANKS, rank=0)
    seconds, _ = measure(lambda: list(make()), repeats)
    order = make().stream.to_numpy()
    heaviest = max(costs[order[rank::BALANCED_RANKS]].sum() for rank in range(BALANCED_RANKS))
    return seconds, 100 * (heaviest / max(costs.sum() / BALANCED_RANKS, costs.max()) - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--costs", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    milliseconds, megabytes = first_index()  # first, so that nothing is warm
    results = throughput(options.rows, options.repeats)
    header = ["Sampler", "Seconds to make", "Million indices a second"]
    print(table(header, [(name, *results[name]) for name in sorted(results)]), end="\n\n")

    rate = {name: result[1] for name, result in results.items()}
    share = options.rows / WORLD / 1e6
    whole = {name: setup + share / rate[name] for name, (setup, _) in results.items()}
    at_least = [
        ("shuffle, times torch's rate", rate["shuffle"] / rate["shuffle, torch"], 5),
        ("weighted, times torch's rate", rate["weighted"] / rate["weighted, torch"], 3),
        ("the same, counting the table's build", whole["weighted, torch"] / whole["weighted"], 3),
        *((f"mixture of {n}, million a second", rate[f"mixture of {n}"], 2) for n in (3, 8, 64)),
    ]
    at_most = [("first of 10^12 rows, ms", milliseconds, 5), ("its MB", megabytes, 10)]
    shards = -(-10 * options.rows // SHARD_ROWS)
    most, reads, speed = locality(shards, options.repeats)
    at_least += [(f"shuffle of {shards:,} blocks, million a second", speed, 2)]
    at_most += [("most shards in a batch", most, 32), ("a cache's reads of each shard", reads, 1)]
    rng = np.random.default_rng(0)
    for name, costs in {
        "squared uniform": rng.integers(20, 2000, options.costs) ** 2.0,
        "squared lognormal": rng.lognormal(5, 1, options.costs) ** 2,
    }.items():
        seconds, excess = balance(costs, options.repeats)
        at_most += [(f"balance {name}, s", seconds, 2), ("its % over the lower bound", excess, 1)]
    goals = [(name, value, f">= {goal}", value >= goal) for name, value, goal in at_least]
    goals += [(name, value, f"<= {goal}", value <= goal) for name, value, goal in at_most]
    print(table(["Measure", "Result", "Goal", "Met"], goals))
    return 0 if all(met for *_, met in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
