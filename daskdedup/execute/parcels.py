"""A large value that travels to each worker once, and not with every unit."""

import contextlib
import pickle
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from distributed import Client, WorkerPlugin
from distributed.protocol.pickle import dumps

from daskdedup.errors import InputError
from daskdedup.execute.reach import require_reachable

_Value = TypeVar("_Value")

# By token: the values of this process's own runs, and those that drivers have sent it.
_OPENED: dict[str, Any] = {}
_SEALED: dict[str, bytes] = {}
_OPENING = threading.Lock()


@dataclass(frozen=True)
class Parcel(Generic[_Value]):
    """A unit's handle on a value that was sent ahead to its worker.

    It pickles as its token. All of a worker's threads get the same value.
    """

    token: str

    def open(self) -> _Value:
        with _OPENING:
            if self.token not in _OPENED:
                _OPENED[self.token] = pickle.loads(_SEALED[self.token])
            value: _Value = _OPENED[self.token]
        return value


class _Delivery(WorkerPlugin):
    """Brings a pickled value to every worker, also to those that join later.

    Unpickling waits for a unit's thread.
    """

    def __init__(self, token: str, content: bytes) -> None:
        self.name, self.content = token, content

    def setup(self, worker: Any) -> None:
        _SEALED[self.name] = self.content

    def teardown(self, worker: Any) -> None:
        _SEALED.pop(self.name, None)
        _OPENED.pop(self.name, None)


def in_process(client: Client) -> bool:
    """Whether the workers are threads of this process."""
    return client.scheduler is not None and str(client.scheduler.address).startswith("inproc://")


def _deliver(client: Client, delivery: _Delivery) -> None:
    """Dask fails the whole delivery for one worker that is lost, so this waits for it to go."""
    while True:
        try:
            client.register_plugin(delivery)
            return
        except OSError:
            if client.status != "running":
                raise
            require_reachable(client)


@contextlib.contextmanager
def sent(client: Client, value: _Value, what: str) -> Iterator[Parcel[_Value]]:
    """Let workers open `value` for the length of a `with` block."""
    token = f"daskdedup-{uuid.uuid4().hex}"
    if in_process(client):
        _OPENED[token] = value
        try:
            yield Parcel(token)
        finally:
            del _OPENED[token]
        return
    try:
        # Dask's undocumented pickler: unlike cloudpickle, it takes whatever a task may hold.
        content = dumps(value)
    except Exception as error:
        raise InputError(f"{what} cannot be sent to the workers: {error}") from None
    try:
        _deliver(client, _Delivery(token, content))
        yield Parcel(token)
    finally:
        # A lost scheduler has its own error on the way.
        with contextlib.suppress(Exception):
            if client.status == "running":
                client.unregister_worker_plugin(token)
