"""The GPU kernels beside SemDeDup's kernel, on one card and one block of rows.

    python gpu_kernel.py [--rows 100000] [--width 768] [--eps 0.1] [--peak TFLOPS]

Goals, for the kernel with its rows on the card: ten times as fast as SemDeDup's, and half the
card's float16 peak. SemDeDup's needs rows x rows floats: 40 GB at the default size.
`--device cpu` runs the same steps without a card, to try the script out.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import generator
import numpy as np
import torch
from timing import table

from daskdedup.kernels.backend import backend
from daskdedup.kernels.gpu import choice, trial
from daskdedup.kernels.gpu.devices import torch_device
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.tiles import BATCHED
from daskdedup.kernels.search import triangular_max

SPEED_GOAL, PEAK_GOAL = 10, 0.5
# Dense float16 TFLOPS, by the first match in the card's name.
PEAKS = {"A100": 312, "H100 PCIe": 756, "NVL": 835, "H100": 989, "H200": 989}


def semdedup(rows: torch.Tensor) -> np.ndarray:
    """The steps of `peers.semdedup_kernel`, on the rows' device."""
    return (rows @ rows.T).triu_(diagonal=1).amax(dim=0).cpu().numpy()


def best_of_three(work: Callable[[], object]) -> float | None:
    """Seconds, or None if the card is too small. `work` ends by fetching its result."""
    times = []
    try:
        for _ in range(3):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    except torch.cuda.OutOfMemoryError:
        return None
    finally:
        torch.cuda.empty_cache()
    return min(times)


def time_peer(vectors: np.ndarray, device: str) -> dict[str, float | None]:
    rows = torch.from_numpy(vectors)
    return {
        "SemDeDup, float32": best_of_three(partial(semdedup, rows.to(device))),
        "SemDeDup, changed to float16": best_of_three(partial(semdedup, rows.to(device).half())),
        "SemDeDup, float32, from the host": best_of_three(lambda: semdedup(rows.to(device))),
    }


def time_ours(vectors: np.ndarray, eps: float, device: str) -> tuple[dict, dict]:
    """Each kernel alone, and each whole call, which must give the CPU's answer."""
    tiles = Engine(torch_device(device), BATCHED)
    engines = {"torch tiles": tiles}
    if device == "cuda":
        engines |= {f"Triton, shape {n}": e for n, e in enumerate(choice.fused(tiles.device), 1)}
    expected, kernels, calls = triangular_max(vectors, eps), {}, {}
    for name, engine in engines.items():
        call = partial(triangular_max, vectors, eps, kernels=trial.as_backend(name, engine))
        for found, right in zip(call(), expected, strict=True):
            np.testing.assert_array_equal(found, right, err_msg=name)
        kernels[name] = trial.seconds(engine, vectors, eps)
        calls[f"{name}, from the host, with sketches and recheck"] = best_of_three(call)
    return kernels, calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--eps", type=float, default=0.1)
    parser.add_argument("--peak", type=float, help="the card's dense float16 TFLOPS")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU and a CUDA build of torch.")
    card = torch.cuda.get_device_name() if options.device == "cuda" else "no card"
    peak = options.peak or next((tflops for name, tflops in PEAKS.items() if name in card), None)
    vectors = np.concatenate(list(generator.topical(options.rows, options.width, seed=0)))
    print(f"{card}; {options.rows:,} x {options.width}, eps {options.eps}", end="; ")
    print(f"a worker chooses {backend(options.device).name}\n")

    peer = time_peer(vectors, options.device)
    kernels, calls = time_ours(vectors, options.eps, options.device)
    teraflop = options.rows * (options.rows - 1) * options.width / 1e12  # of one triangle
    lines = [
        (name, "out of memory", "") if took is None else (name, 1000 * took, teraflop / took)
        for name, took in (peer | kernels | calls).items()
    ]
    print(table(["Kernel", "Milliseconds", "TFLOPS of one triangle"], lines), end="\n\n")
    ours, theirs = min(kernels.values()), peer["SemDeDup, float32"]
    speed = theirs / ours if theirs else "unknown: lower --rows"
    share = teraflop / ours / peak if peak else "unknown: give --peak"
    goals = [("Times SemDeDup's speed", speed, SPEED_GOAL), ("Share of the peak", share, PEAK_GOAL)]
    print(table(["Fastest kernel", "Measured", "Goal"], goals))


if __name__ == "__main__":
    main()
