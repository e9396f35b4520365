"""Jobs that go to another cluster of a real SLURM site, where the same numbers mean other jobs."""

import re

import pytest

from tests.execute.clusters.slurm.runs import assert_finished, driver_of, held_jobs
from tests.execute.clusters.slurm.sandbox import running_slurm
from tests.execute.programs import until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

LATER = ["--clusters=test", "--begin=now+1hour"]


@pytest.fixture(scope="module")
def running():
    with running_slurm(neighbor=True) as slurm:
        yield slurm


@pytest.fixture(scope="module")
def home(running):
    """The user's own cluster, with other jobs of theirs under every number that a test reaches."""
    home = running.neighbor()
    for _ in range(10):
        home.call("sbatch", "--hold", "--wrap=:")
    return home


def test_jobs_on_another_cluster_are_watched_replaced_and_cancelled_there(
    start, slurm, home, gate, out, local_decisions
):
    others = home.queue()
    program = start(on=home, job_extra_directives=LATER)
    left = program.says(r"submitted job (\d+) on cluster test")[1]
    program.says(r"1 pending \(BeginTime\)")
    driver_of(program).kill()
    program.process.wait()

    program = start(on=home, exported=["SBATCH_CLUSTERS=test"])
    program.says(f"cancelling job {left} on cluster test, left by an earlier driver")
    (job,) = program.until(lambda: held_jobs(gate))
    slurm.call("scancel", job)
    program.says(rf"job {job} was lost \(CANCELLED\)")
    gate.open()
    program.ends()
    assert_finished(slurm, out, local_decisions)
    assert home.queue() == others


def test_a_driver_on_another_cluster_is_stopped_by_the_command_that_is_printed(start, slurm, home):
    others = home.queue()
    printed = start("--submit", on=home, job_extra_directives=LATER).ends()
    (job,) = slurm.queue()
    assert f"SLURM job {job} on cluster test" in printed
    home.call(*re.search("stop +(.*)", printed)[1].split())
    until(lambda: not slurm.queue())
    assert home.queue() == others
