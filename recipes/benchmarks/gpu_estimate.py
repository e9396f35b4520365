"""Count what a run asks of a GPU, with none at hand, and estimate 100 million rows on 8 cards.

    python gpu_estimate.py [--rows 1000000]

The rows are deduplicated twice on one thread: on the CPU, and on CPU torch as a stand-in for a
card. The stand-in counts each launch and transfer. The time that it spends in the card's place is
taken out, which leaves the work that stays with the CPU. A Triton kernel counts as one launch.
Times are the CPU seconds of the units.
"""

import argparse
import contextlib
import ctypes
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from unittest import mock

import generator
import numpy as np
import torch
from distributed import get_worker
from timing import table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import daskdedup
from daskdedup.dedup.estimate import costs
from daskdedup.execute import stage as stages
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from daskdedup.kernels import centroids, leaves
from daskdedup.kernels.gpu import choice, closest, memory, trial
from daskdedup.kernels.gpu.devices import torch_device
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer

ROWS, CARDS, CORES_A_CARD = 100_000_000, 8, 16
#: Assumed of an H100, each about half of its published peak or less: seconds for one of each.
CALLS = {"launches": 5e-6, "transfers": 2e-5, "sent": 1 / 2e10, "fetched": 1 / 1e10}
WORK = {"moved": 1 / 1.5e12, "tensor": 1 / 1.5e14, "float64": 1 / 1.5e13, "integer": 1 / 1e13}
#: What the host spends on a launch or a transfer, which the stand-in cannot show.
HOST_SECONDS_A_CALL = 2e-5
# Operations that touch as much of their largest operand as they have indices.
SCATTERED = "index.", "index_put", "scatter", "searchsorted"
SORTING_PASSES, STAND_IN_ROOM = 10, 1 << 23
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8

COUNTS: defaultdict[str, Counter] = defaultdict(Counter)


def count(**amounts: float) -> None:
    with contextlib.suppress(ValueError):  # The driver's own few units have no worker.
        COUNTS[get_worker().get_current_task().rpartition("-")[0]].update(amounts)


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.thread_time()
    yield
    count(**{name: time.thread_time() - start})


class Counting(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with timed("stand-in"):
            result = func(*args, **kwargs or {})
            sizes = sorted(t.nbytes for t in tree_leaves((args, result)) if torch.is_tensor(t))
            if any(name in str(func) for name in SCATTERED):
                sizes = 2 * [size for size in sizes if size < sizes[-1]] or sizes
            if not func.is_view:
                count(
                    launches=1, moved=sum(sizes) * (SORTING_PASSES if "sort." in str(func) else 1)
                )
            if func is torch.ops.aten.mm.default:
                count(float64=args[0].numel() * args[1].shape[1])
        return result


def fused(kernel: Callable, work: Callable[..., dict]) -> Callable:
    """Batched products that are counted as the one launch which gives the same on a card."""

    def launch(device, *given):
        with _disable_current_modes(), timed("stand-in"):
            result = kernel(torch_device("cpu"), *given[:-1], STAND_IN_ROOM)
            count(launches=1, **work(*given[:-1]))
        return result

    return launch


def tile_work(launch) -> dict:
    pairs, width = BATCHED.group * int((launch.tiles.stop - launch.tiles.start).sum()), 384
    return {"tensor": pairs * width, "integer": 10 * pairs, "transfers": 2}


def code_work(visits: closest.Visits, most: int) -> dict:
    ends = torch.arange(0, len(visits.rows), closest.GROUP) + closest.GROUP - 1
    lengths = visits.high[ends.clamp(max=len(visits.rows) - 1)] - visits.low[:: closest.GROUP]
    pairs = closest.GROUP * int((lengths + 63).sum())
    moved = 2 * pairs + len(visits.rows) * (152 + 16 * most)
    return {"tensor": 128 * pairs, "integer": (8 + 4 * most) * pairs, "moved": moved}


def put(values: np.ndarray) -> torch.Tensor:
    count(transfers=1, sent=values.nbytes)
    with _disable_current_modes():
        return torch.from_numpy(np.array(values, order="C"))


def get(values: torch.Tensor) -> np.ndarray:
    count(transfers=1, fetched=values.nbytes)
    with _disable_current_modes():
        return values.numpy().copy()


class CountingEngine(memory.Engine):
    def run(self, keys, cost, attempt, on_cpu):
        with timed("turns"), Counting():
            return super().run(keys, cost, attempt, on_cpu)


def timing(owner: object, function: str, name: str) -> contextlib.AbstractContextManager:
    """Count the time in one of the package's functions. Tasks still find it by its name."""
    original = getattr(owner, function)
    return mock.patch.object(owner, function, wraps(original, updated=())(timed(name)(original)))


def measure(rows: int) -> int:
    """Fill `COUNTS`. Returns how many rows both runs removed."""
    torch.set_num_threads(1)
    # A card's libraries pool their memory. In both runs glibc is made to keep its own, or giving
    # back the stand-in's arrays would count as the CPU's work.
    for setting, value in {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_MAX: 0, M_ARENA_MAX: 1}.items():
        ctypes.CDLL(None).mallopt(setting, value)
    device = replace(torch_device("cpu"), put=put, get=get, free=lambda: 75 * 10**9)
    scorer = Scorer(BATCHED.group, fused(BATCHED.peaks, tile_work))
    kernels = trial.as_backend(
        "", CountingEngine(device, scorer, fused(closest.batched, code_work))
    )
    vectors = np.concatenate([part.astype("f2") for part in generator.topical(rows, 384, seed=0)])
    with (
        local_client(Resources(1, 1, 8 * 10**9), processes=False) as (client, _),
        mock.patch.object(choice, "named", return_value=kernels),
        tempfile.TemporaryDirectory() as scratch,
    ):

        def kept(part: np.ndarray, device: str) -> list[int]:
            work = daskdedup.read(part).dedup(eps=0.1, search="probe")
            out = f"{scratch}/{len(part)}-{device}"
            run = work.run(out, client=client, device=device, progress=False)
            return list(run.select().stream())

        assert kept(vectors[:1000], "cpu") == kept(vectors[:1000], "torch:cpu")
        COUNTS.clear()
        with (
            timing(stages, "_ensure", "cpu"),
            timing(centroids, "_nearest", "products"),
            timing(leaves, "_nearest", "products"),
            timing(leaves, "_cut", "products"),
        ):
            expected = kept(vectors, "cpu")
        with timing(stages, "_ensure", "all"), timing(centroids, "_nearest", "borderline"):
            assert kept(vectors, "torch:cpu") == expected
    return rows - len(expected)


def growth(stage: str, rows: int) -> tuple[float, float, float]:
    """By how much a row's handling, launches and products grow up to `ROWS`."""
    sizes = costs.usual_cuts, costs.cluster_count, costs.cell_count, costs.passes
    cuts, clusters, cells, passes = (size(ROWS) / size(rows) for size in sizes)
    return {
        "assign": (1, 1, clusters),
        "route": (cuts, cuts, cuts * cells),
        "search": (cuts, cuts * passes, cuts * passes),
    }.get(stage, (1, 1, 1))


def estimate(stage: str, rows: int) -> tuple[float, float, float]:
    """Seconds for `ROWS` on the cores alone and with the cards, and the cards' busy percentage."""
    own, (handled, launched, computed) = COUNTS[stage], growth(stage, rows)
    cpu = handled * own["cpu"] + (computed - handled) * own["products"]
    outside = handled * (own["all"] - own["turns"]) + (computed - handled) * own["borderline"]
    card = sum(seconds * own[name] for name, seconds in CALLS.items()) * launched
    card += sum(seconds * own[name] for name, seconds in WORK.items()) * computed
    calls = HOST_SECONDS_A_CALL * (own["launches"] + own["transfers"])
    turn = launched * (own["turns"] - own["stand-in"] + calls) + card
    # A thread that waits for the card in its turn does nothing else.
    turn = max(turn, memory.TURNS * card)
    by_turns, took = turn / memory.TURNS, (outside + turn) / CORES_A_CARD
    if by_turns > took:
        # Threads that get no turn work on their cores, except in `assign`, whose calls are long.
        mixed = cpu / (CORES_A_CARD + (cpu - outside - turn) / by_turns)
        took = by_turns if stage == "assign" else mixed
    scale, share = ROWS / rows / CARDS, min(1, took / by_turns)
    return scale * cpu / CORES_A_CARD, scale * took, 100 * share * card / took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    print(f"Both runs removed the same {measure(rows):,} of {rows:,} rows. For a million rows:\n")
    lines, million, fed = [], 1e6 / rows, [name for name in COUNTS if COUNTS[name]["turns"]]
    rest = sum((own for name, own in COUNTS.items() if name not in fed), Counter())
    for stage, own in [*((name, COUNTS[name]) for name in fed), ("all others", rest)]:
        calls = (round(million * own[name]) for name in ("launches", "transfers"))
        sizes = (round(own[name] / rows) for name in ("sent", "fetched"))
        seconds = million * own["cpu"], million * (own["all"] - own["stand-in"])
        lines.append((stage, *calls, *sizes, *seconds))
    header = ["Stage", "Launches", "Transfers", "MB sent", "MB fetched", "CPU s", "With a card"]
    print(table(header, lines))
    print(f"\nAn estimate for {ROWS:,} rows on {CARDS} cards with {CORES_A_CARD} cores each:\n")
    lines = [(stage, *estimate(stage, rows)) for stage in fed]
    print(table(["Stage", "Seconds, cores alone", "With the cards", "Cards busy, %"], lines))


if __name__ == "__main__":
    main()
