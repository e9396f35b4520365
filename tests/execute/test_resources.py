import subprocess
import sys

from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources, client_resources

LIMITED = """
import os, resource
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
resource.setrlimit(resource.RLIMIT_RSS, (10**9, 10**9))
from daskdedup.execute.resources import local_resources
print(local_resources(None, None))
"""


def test_local_workers_keep_to_the_cores_and_memory_that_the_process_may_use():
    printed = subprocess.check_output([sys.executable, "-c", LIMITED], text=True)
    assert printed == f"{Resources(workers=1, threads=1, memory=600_000_000)}\n"


def test_every_worker_is_counted_though_dask_lists_five_at_most_by_default():
    with local_client(Resources(6, 1, 10**9), processes=False) as (client, _):
        assert client_resources(client).workers == 6
