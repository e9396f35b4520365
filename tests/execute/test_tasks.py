import errno
import os
from functools import partial

import dask.config
import pytest

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.execute.clusters.choice import Cluster
from daskdedup.execute.clusters.local import local_client, require_workers
from daskdedup.execute.resources import Resources
from daskdedup.execute.tasks import Unit, run_units

RESOURCES = Resources(2, 2, 10**9)


def scripted(log, errors):
    """Raise each of `errors` in turn, one an attempt, and then succeed."""
    with log.open("ab") as file:
        attempt = file.tell()
        file.write(b".")
    if attempt < len(errors):
        raise errors[attempt]
    return attempt


def test_each_unit_is_reported_once(client):
    units = [Unit(n, partial(abs, -n)) for n in range(500)]
    assert sorted(run_units(Cluster(client, RESOURCES), "test", units)) == [
        (n, n) for n in range(500)
    ]


def test_a_passing_error_is_retried(client, tmp_path):
    unit = Unit(0, partial(scripted, tmp_path / "log", [TimeoutError(), OSError(errno.ESTALE, "")]))
    assert list(run_units(Cluster(client, RESOURCES), "test", [unit])) == [(0, 2)]


@pytest.mark.parametrize(
    ("error", "attempts"), [(InputError("bad"), 1), (OSError(errno.ENOSPC, ""), 1), (KeyError(), 3)]
)
def test_a_lasting_error_ends_the_stage(client, tmp_path, error, attempts):
    unit = Unit(0, partial(scripted, tmp_path / "log", [error] * 9))
    with pytest.raises(type(error)):
        list(run_units(Cluster(client, RESOURCES), "test", [unit]))
    assert (tmp_path / "log").stat().st_size == attempts


@pytest.mark.system
def test_a_unit_that_keeps_killing_workers_fails_by_name():
    units = [Unit(n, partial(os._exit, 1) if n == 7 else int) for n in range(40)]
    with (
        local_client(RESOURCES, processes=True) as (client, _),
        pytest.raises(DaskdedupError, match="unit 7 of stage search"),
    ):
        list(run_units(Cluster(client, RESOURCES), "search", units))


def die_once(flag):
    if not flag.exists():
        flag.touch()
        os._exit(1)


@pytest.mark.system
def test_a_slow_restart_does_not_lose_a_worker_and_a_lost_one_is_an_error(tmp_path):
    resources = Resources(1, 1, 10**9)
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}),
        local_client(resources, processes=True) as (client, _),
    ):
        cluster = Cluster(client, resources, partial(require_workers, client))
        assert list(run_units(cluster, "test", [Unit(0, partial(die_once, tmp_path / "died"))]))
        client.sync(client.cluster.workers[0].close)
        with pytest.raises(DaskdedupError, match="could not be restarted"):
            list(run_units(cluster, "test", [Unit(0, int)]))
