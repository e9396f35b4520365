"""From the workers to the driver: units' beats, as events under the run's topic."""

import contextlib
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from distributed import Client, get_worker

from daskdedup.execute.progress.meter import Beat, Send
from daskdedup.execute.progress.tracker import Progress
from daskdedup.kernels.backend import backend

# The scheduler passes on at most about this many beats a second, however large the cluster.
_MOST_BEATS = 100


def beat_seconds(slots: int) -> float:
    return max(1.0, slots / _MOST_BEATS)


def connect(topic: str, stage: int, device: str) -> Send:
    """On a worker: the function that sends the beats of that stage."""
    worker = get_worker()
    _introduce(worker.id, topic, device)
    return lambda beats: worker.log_event(topic, {"stage": stage, "beats": list(map(list, beats))})


@lru_cache(maxsize=64)
def _introduce(_: str, topic: str, device: str) -> None:
    """Tell the dashboard's page of a worker's device, once in a run."""
    name, cards = backend(device).name, os.environ.get("CUDA_VISIBLE_DEVICES")
    # dask-cuda lists every card, with the worker's own first.
    card = f", GPU {cards.partition(',')[0]}" if cards and name.endswith("cuda") else ""
    get_worker().log_event(topic, {"device": name + card})


@contextlib.contextmanager
def heard(client: Client, progress: Progress) -> Iterator[None]:
    """Pass the workers' beats to `progress` for the length of a `with` block."""

    def hear(event: tuple[float, dict[str, Any]]) -> None:
        if "beats" in (message := event[1]):
            progress.hear(message["stage"], [Beat(*beat) for beat in message["beats"]])

    client.subscribe_topic(progress.topic, hear)
    try:
        yield
    finally:
        if client.status == "running":
            client.unsubscribe_topic(progress.topic)
