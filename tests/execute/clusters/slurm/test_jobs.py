"""The program on a real SLURM."""

import contextlib
import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

import daskdedup
from daskdedup.execute.clusters.slurm.scripts import places
from daskdedup.execute.clusters.slurm.settings import load
from daskdedup.store.folder import Folder
from tests.cases import COMMAND, assert_same, decisions
from tests.execute.clusters.slurm.sandbox import running_slurm
from tests.execute.programs import Program, until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

SMALL = {"cores": 1, "memory": "2GB", "gpus": 1, "scheduler_options": {"host": "127.0.0.1"}}
NEVER = {"job_extra_directives": ["--begin=now+1hour"]}
RECIPE = Path(__file__).parents[4] / "recipes" / "slurm"

# Prints whether a client gets in: with no TLS, with keys of its own, and with the run's keys.
KNOCK = """
import sys
from distributed import Client, Security
address, keys = sys.argv[1:]
files = dict(tls_client_cert=f"{keys}/cert.pem", tls_client_key=f"{keys}/key.pem")
right, wrong = Security(tls_ca_file=f"{keys}/ca_file.pem", **files), Security.temporary()
wrong.tls_ca_file = right.tls_ca_file
tries = (address.replace("tls", "tcp"), None, 2), (address, wrong, 2), (address, right, 100)
for target, security, seconds in tries:
    try:
        Client(target, security=security, timeout=seconds).close()
        print("in")
    except OSError:
        print("refused")
"""


@pytest.fixture(scope="module")
def running():
    with running_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(running):
    yield running
    running.clear()


@pytest.fixture
def out(tmp_path):
    return tmp_path / 'a "run" that\'s 100%j $HOME `id` #1'


@pytest.fixture
def start(slurm, gate, vectors_file, out, tmp_path):
    """Start `daskdedup dedup --slurm` with these flags and settings, or another command line."""
    with contextlib.ExitStack() as stack:

        def start(*flags, line=None, **settings):
            (tmp_path / "cluster.yaml").write_text(yaml.safe_dump({**SMALL, **settings}))
            usual = [*COMMAND, "dedup", vectors_file, "--out", out, "--slurm", "cluster.yaml"]
            inside = slurm.inside(*(line or usual), *flags)
            return stack.enter_context(Program(inside, tmp_path / "driver.log", gate.environment))

        yield start


def driver_of(program):
    return psutil.Process(program.process.pid).children()[0]


def held_jobs(gate):
    return {name.partition("-")[0] for name in gate.held()}


def assert_finished(slurm, out, expected):
    assert_same(decisions(daskdedup.open_run(out)), expected)
    assert slurm.queue() == {}
    assert {path.suffix for path in (out / "slurm").iterdir()} == {".log"}


def test_two_jobs_on_their_own_gpus_outlive_a_scancel_and_equal_a_local_run(
    start, slurm, gate, out, local_decisions
):
    program = start(jobs=2)
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    workers = gate.workers()
    assert {facts["gpu"] for facts in workers.values()} == {"0", "1"}
    assert {facts["threads"] for facts in workers.values()} == {2}

    victim = min(held_jobs(gate))
    slurm.call("scancel", victim)
    program.says(f"job {victim} was lost \\(CANCELLED\\); replacing it")
    program.until(lambda: len(gate.workers()) == 3)
    gate.open()
    assert re.search(r"Device: \S+ on \d worker", program.ends())
    assert_finished(slurm, out, local_decisions)


def test_a_job_is_replaced_when_requeued_preempted_or_out_of_walltime(
    start, slurm, gate, out, local_decisions
):
    urgent = "sbatch", "-p", "urgent", "--gres=gpu:2", "--mem=10M", "-o", "/dev/null", "--wrap=:"
    blows = {
        "REQUEUED": lambda job: slurm.call("scontrol", "requeue", job),
        "PREEMPTED": lambda job: slurm.call(*urgent),
        "TIMEOUT": lambda job: slurm.call("scontrol", "update", f"job={job}", "EndTime=now+2"),
    }
    program, lost = start(), set()
    for fate, blow in blows.items():
        (job,) = program.until(lambda: held_jobs(gate) - lost)
        blow(job)
        program.says(f"job {job} was lost \\({fate}\\)")
        lost.add(job)
    gate.open()
    program.ends()
    assert_finished(slurm, out, local_decisions)


def test_a_job_with_two_gpus_is_private_and_exits_when_its_driver_is_killed(
    start, slurm, gate, out
):
    program = start(gpus=2)
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    assert {facts["gpu"] for facts in gate.workers().values()} == {"0", "1"}

    keys = out / "slurm" / "keys"
    modes = {path.name: path.stat().st_mode & 0o777 for path in (keys, *keys.iterdir())}
    assert modes == {"keys": 0o700, "ca_file.pem": 0o600, "cert.pem": 0o600, "key.pem": 0o600}
    address = program.says(r"Scheduler: (tls://\S+)")[1]
    assert slurm.call(sys.executable, "-c", KNOCK, address, keys) == "refused\nrefused\nin\n"

    port = program.says(r"Dashboard: http://127\.0\.0\.1:(\d+)/status")[1]
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in program.text()
    sockets = [
        row.split()[3] for row in slurm.call("ss", "-Hltnp").splitlines() if "slurm" not in row
    ]
    assert f"127.0.0.1:{port}" in sockets
    assert all(socket.startswith("127.0.0.1:") for socket in sockets), sockets

    driver_of(program).kill()
    until(lambda: not slurm.queue())


def test_a_submitted_driver_comes_back_when_killed_or_near_its_walltime(
    start, slurm, gate, out, local_decisions
):
    # The third job finds no GPU, and would start with nobody to serve.
    printed = start("--submit", "--json", jobs=3).ends()
    submitted = json.loads(printed.splitlines()[-1])
    job, log = str(submitted["job"]), Path(submitted["log"])
    until(lambda: log.exists() and gate.held(), lambda: log.read_text())
    assert "gpu" not in slurm.call("squeue", "-h", "-j", job, "-o", "%b")
    first = slurm.queue()
    (waiting,) = (number for number, state in first.items() if state == "PENDING")
    slurm.call("scontrol", "hold", waiting)

    (driver,) = (p for p in slurm.job_processes() if " -m daskdedup " in command_line(p))
    driver.kill()
    until(lambda: held_jobs(gate) - {*first}, log.read_text)
    assert re.search(f"cancelling jobs? .*{waiting}.* left by an earlier driver", log.read_text())
    second = slurm.queue()
    assert first.keys() & second.keys() == {job}

    slurm.call("scancel", "--batch", "--signal=USR1", job)
    until(lambda: slurm.queue() == {job: "PENDING"}, log.read_text)
    # This lifts SLURM's hold of two minutes. slurmd fails a job that starts in the second it ended.
    time.sleep(1.1)
    slurm.call("scontrol", "update", f"job={job}", "StartTime=now")
    gate.open()
    until(lambda: not slurm.queue(), log.read_text)
    assert slurm.queue("all")[job] == "COMPLETED", log.read_text()
    assert_finished(slurm, out, local_decisions)


def command_line(process):
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_queued_jobs_show_their_reason_and_are_cancelled_on_a_signal(start, slurm, out, number):
    program = start(jobs=2, **NEVER)
    program.says(r"2 pending \(BeginTime\)")
    driver_of(program).send_signal(number)
    program.ends(130)
    assert slurm.queue() == {}
    assert not out.exists()


def test_sigterm_cancels_the_jobs_of_a_python_script(start, slurm, vectors_file, out):
    line = [sys.executable, RECIPE / "dedup.py", vectors_file, out, "cluster.yaml"]
    program = start(line=line, **NEVER)
    program.says("1 pending")
    driver_of(program).terminate()
    program.ends(143)
    assert slurm.queue() == {}


def test_the_recipe_runs_on_jobs_without_gpus(
    start, slurm, gate, vectors_file, out, local_decisions
):
    gate.open()
    line = [sys.executable, RECIPE / "dedup.py", vectors_file, out, "cluster.yaml"]
    network = {"interface": "lo", "scheduler_options": {}}
    start(line=line, gpus=0, cores=3, local_directory="$GATE/it's scratch", **network).ends()
    assert [facts["threads"] for facts in gate.workers().values()] == [3]
    assert (gate.folder / "it's scratch").is_dir()
    assert (out.parent / f"{out.name}-kept.parquet").exists()
    assert_finished(slurm, out, local_decisions)


@pytest.mark.parametrize("flags", [(), ("--submit",)])
def test_a_refused_job_is_an_error_in_slurms_words(start, slurm, out, flags):
    assert "invalid partition specified: nowhere" in start(*flags, queue="nowhere").ends(2)
    assert not out.exists()


def test_a_job_that_dies_at_its_start_is_an_error_with_the_end_of_its_log(start, slurm, out):
    printed = start(jobs=3, job_script_prologue=["echo no module named cuda >&2", "exit 7"]).ends(1)
    assert re.search(r"ended \(FAILED\) before its worker connected.*\n  no module named", printed)
    assert slurm.queue() == {}
    assert not list(out.rglob("*.pem"))


def test_one_bad_start_among_working_jobs_is_replaced(start, slurm, gate, out, local_decisions):
    once = 'if mkdir "$GATE/bad" 2>/dev/null; then echo bad node; exit 1; fi'
    program = start(jobs=2, job_script_prologue=[once], security=False)
    program.says("Scheduler: tcp://")
    program.until(lambda: len(gate.workers()) == 2)
    gate.open()
    assert "\n  bad node\n" in program.ends()
    assert_finished(slurm, out, local_decisions)


def test_a_folder_for_keys_that_is_another_users_is_refused(start, out, tmp_path):
    settings = {"shared_temp_directory": str(tmp_path)}
    theirs = Path(places(load({**SMALL, **settings}), Folder(str(out))).keys).parent
    theirs.mkdir()
    os.chown(theirs, 65534, 65534)
    assert "is another user's" in start(**settings).ends(2)
    assert not list(theirs.iterdir())


def test_a_node_that_cannot_see_the_input_is_reported_before_any_work(
    start, slurm, vectors_file, out
):
    hide = f'mount -t tmpfs none {shlex.quote(str(vectors_file.parent))} && exec "$@"'
    python = shlex.join(["unshare", "--mount", "sh", "-c", hide, "sh", sys.executable])
    assert f"cannot read the input {vectors_file}" in start(python=python).ends(2)
    assert [path.name for path in (out / "stages").iterdir()] == ["zarr.json"]
    assert slurm.queue() == {}
