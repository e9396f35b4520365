import operator
import threading

from distributed.protocol import dask_deserialize, dask_serialize

from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.parcels import sent
from daskdedup.execute.resources import Resources


class Handle:
    """Like an h5py dataset, it does not pickle, and Dask has a serializer for it."""

    def __init__(self):
        self.lock = threading.Lock()


# The worker cannot import this file, so a built-in stands for the call that opens it again.
dask_serialize.register(Handle)(lambda handle: ("re", "opened"))
dask_deserialize.register(Handle)(operator.add)


def test_what_only_dask_can_serialize_reaches_a_worker_in_another_process():
    with (
        local_client(Resources(1, 1, 10**9), processes=True) as (client, _),
        sent(client, [Handle()], "the dataset") as parcel,
    ):
        assert client.submit(parcel.open).result() == ["reopened"]
