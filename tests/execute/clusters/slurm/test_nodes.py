"""The program on a real SLURM whose login node and two compute nodes are hosts apart."""

import json
import re
import shlex
import sys
import tarfile

import numpy as np
import pytest

import daskdedup
from tests.cases import COMMAND, assert_same, decisions, embeddings, snapshot, write_parquet
from tests.execute.clusters.slurm.runs import assert_finished
from tests.execute.clusters.slurm.sandbox import LOGIN, NETWORKS, running_slurm
from tests.execute.programs import Program, until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

PORT = 8786
# Each job takes a whole node.
BOTH = {"jobs": 2, "gpus": 0, "job_cpu": 8, "scheduler_options": {"port": PORT}}
ETHERNET, INFINIBAND = ({**BOTH, "interface": name} for name in NETWORKS)
# Dask would wait 30 seconds for each. It allows no less than 11 for the second.
HASTY = (
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=4s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP=11s",
)
SECOND = f"{NETWORKS['eth0']}.2"
UNREACHABLE = rf"cannot connect to the worker \S+ at \w+://{SECOND}:\d+.*interface"

# Each rank says what it was given, and whether it was the one to unpack.
STAGE = """
import json, socket, sys
from daskdedup.training import staging
unpacked, unpack = [], staging.unpack
staging.unpack = lambda *paths: unpacked.append(unpack(*paths))
tree = staging.stage_archive(sys.argv[1])
print(json.dumps([socket.gethostname(), len(unpacked), (tree / "item.txt").read_text()]))
"""


@pytest.fixture(scope="module")
def running():
    with running_slurm(nodes=2) as slurm:
        yield slurm


def hosts(gate):
    return {name: facts["host"] for name, facts in gate.workers().items()}


def test_a_run_on_two_nodes_uses_each_ones_scratch_and_equals_a_local_run(
    start, slurm, gate, out, local_decisions
):
    program = start(**INFINIBAND, local_directory=str(slurm.scratch))
    program.says(f"Scheduler: tls://{NETWORKS['ib0']}.{LOGIN}:")
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    assert sorted(hosts(gate).values()) == ["node1", "node2"]
    for facts in gate.workers().values():
        (own,) = slurm.scratch_of(facts["host"]).glob("*/worker-*/")
        assert facts["scratch"].endswith(own.name)
    assert not list(slurm.scratch.iterdir())
    gate.open()
    program.ends()
    assert_finished(slurm, out, local_decisions)


def test_a_node_that_is_cut_off_in_the_search_works_again_once_it_is_back(
    start, slurm, gate, out, local_decisions
):
    program = start(**ETHERNET, exported=HASTY)
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    first, victim = hosts(gate), min(gate.held())
    job, node = victim.partition("-")[0], first[victim]
    with slurm.cut_off(node):
        program.says(f"job {job} still runs, but a worker of it has gone")
    program.says(f"job {job} was lost")
    (newcomer,) = program.until(lambda: hosts(gate).keys() - first.keys())
    assert hosts(gate)[newcomer] == node
    gate.open()
    program.ends()
    assert_finished(slurm, out, local_decisions)


def test_a_run_ends_on_one_node_while_the_other_is_cut_off_and_still_writing(
    start, slurm, gate, out, local_decisions
):
    program = start(**ETHERNET, exported=HASTY)
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    with slurm.cut_off(node := hosts(gate)[min(gate.held())]):
        gate.open()
        program.ends()
        assert list(slurm.queue().values()) == ["COMPLETING"]
        # SLURM would do this by itself, in five minutes.
        slurm.call("scontrol", "update", f"node={node}", "state=down", "reason=silent")
    slurm.call("scontrol", "update", f"node={node}", "state=resume")
    assert_finished(slurm, out, local_decisions)


def test_a_node_that_the_scheduler_cannot_reach_is_named_and_another_interface_mends_it(
    start, slurm, gate, out, local_decisions
):
    gate.open()
    with slurm.firewalled(SECOND, PORT):
        there = {"jobs": 1, "job_extra_directives": ["--nodelist=node2"]}
        assert re.search(UNREACHABLE, start(**ETHERNET | there, exported=HASTY).ends(2))
        assert slurm.queue() == {}
        start(**INFINIBAND | there).ends()
    assert_finished(slurm, out, local_decisions)


def test_a_node_that_cannot_reach_the_scheduler_is_an_error_that_suggests_an_interface(
    start, slurm
):
    printed = start(gpus=0, death_timeout=2, scheduler_options={"host": "127.0.0.1"}).ends(1)
    assert re.search('before its worker connected.*"interface', printed, re.DOTALL)


def test_an_unreachable_worker_that_joins_an_existing_cluster_in_the_search_is_named(
    start, slurm, gate, vectors_file, out, local_decisions, tmp_path
):
    login, dask = f"{NETWORKS['eth0']}.{LOGIN}", (sys.executable, "-m", "dask")
    address = f"tcp://{login}:{PORT}"
    line = [*COMMAND, "dedup", vectors_file, "--out", out, "--scheduler", address]

    def add_worker(node):
        worker = shlex.join([*dask, "worker", address, f"--name={node}", "--nthreads=1"])
        job = "sbatch", f"-w{node}", f"-J{node}", f"-o{tmp_path / node}", f"--wrap=exec {worker}"
        slurm.call(*map("=".join, gate.environment.items()), *job)

    serve = *dask, "scheduler", f"--host={login}", f"--port={PORT}", "--no-dashboard"
    with Program(slurm.inside(*HASTY, *serve), tmp_path / "scheduler.log") as scheduler:
        add_worker("node1")
        scheduler.says("Scheduler at")
        program = start(line=line)
        program.until(gate.held)
        with slurm.firewalled(SECOND, PORT):
            add_worker("node2")
            slurm.call("scancel", "--name=node1")
            scheduler.says("Remove worker.*node1")
            gate.open()
            assert re.search(UNREACHABLE, program.ends(1))
        start(line=line).ends()
    assert_same(decisions(daskdedup.open_run(out)), local_decisions)


def test_a_submitted_export_of_a_dataset_on_two_nodes_equals_one_made_here(
    start, slurm, gate, client, tmp_path
):
    (source := tmp_path / "source").mkdir()
    for part, vectors in enumerate(np.split(embeddings(3000), 6)):
        write_parquet(source / f"{part}.parquet", vectors, id=np.arange(500) + 500 * part)
    run = daskdedup.read(source, ids="id").dedup().run(tmp_path / "run", client=client)
    run.select().export(tmp_path / "here", dataset=True, client=client)

    line = [*COMMAND, "export", run.path, "there", "--dataset", "--slurm", "cluster.yaml"]
    # The workers are still on two nodes, and leave room for the driver.
    start("--submit", line=line, exported=["GATE_STAGE=write"], **ETHERNET | {"job_cpu": 5}).ends()

    def log():
        return "".join(path.read_text() for path in tmp_path.glob("daskdedup-*.log"))

    until(lambda: len(gate.held()) == 2, log)
    assert sorted(hosts(gate).values()) == ["node1", "node2"]
    gate.open()
    until(lambda: not slurm.queue(), log)
    here, there = (
        {path.name: content for path, content in snapshot(tmp_path / name).items()}
        for name in ("here", "there")
    )
    assert len(here) == 6
    assert there == here, log()
    assert not list(tmp_path.glob(".*"))


def test_a_split_made_on_two_nodes_equals_one_made_here(start, slurm, gate, client, tmp_path):
    gate.open()
    pipeline = daskdedup.read(embeddings(3000, copies=0.5)).dedup(0.1)
    here, there = (pipeline.run(tmp_path / name, client=client) for name in ("here", "there"))
    here.split({"a": 0.7, "b": 0.3}, client=client).export(tmp_path / "here.csv")

    line = [*COMMAND, "split", there.path, "there.csv", "--sizes", "a=0.7,b=0.3"]
    start(line=[*line, "--slurm", "cluster.yaml"], **ETHERNET).ends()
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert slurm.queue() == {}


def test_the_ranks_of_a_job_unpack_an_archive_once_on_each_node(slurm, tmp_path):
    (tmp_path / "item.txt").write_text("content")
    with tarfile.open(archive := tmp_path / "data.tar", "w") as file:
        file.add(tmp_path / "item.txt", "item.txt")
    ranks = "srun", "--nodes=2", "--ntasks-per-node=2", sys.executable, "-c", STAGE, archive
    printed = slurm.call(f"SLURM_TMPDIR={slurm.scratch}", *ranks)
    assert sorted(map(json.loads, printed.splitlines())) == [
        [node, unpacked, "content"] for node in ("node1", "node2") for unpacked in (0, 1)
    ]
    assert all((slurm.scratch_of(node) / "data").is_dir() for node in ("node1", "node2"))
