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

from daskdedup.execute.clusters.slurm.scripts import places
from daskdedup.execute.clusters.slurm.settings import load
from daskdedup.store.folder import Folder
from tests.cases import COMMAND
from tests.execute.clusters.slurm.runs import SMALL, assert_finished, driver_of, held_jobs
from tests.execute.clusters.slurm.sandbox import running_slurm
from tests.execute.programs import until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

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


def test_two_jobs_on_their_own_gpus_outlive_a_scancel_and_equal_a_local_run(
    start, slurm, gate, out, local_decisions
):
    program = start(jobs=2)
    program.until(lambda: gate.held() and len(gate.workers()) == 2)
    workers = gate.workers()
    assert {facts["gpu"] for facts in workers.values()} == {"0", "1"}
    assert {facts["threads"] for facts in workers.values()} == {1}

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
    url = program.says(r"Progress: (\S+)")[1]
    fetch = sys.executable, "-c", f"import urllib.request as r; print(r.urlopen({url!r}).read())"
    program.until(lambda: "<td>pending (BeginTime)</td><td>2</td>" in slurm.call(*fetch))
    program.until(lambda: "2 pending (BeginTime)" in slurm.call(*COMMAND, "status", out))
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


@pytest.mark.usefixtures("broken_nvml")
def test_the_recipe_runs_on_jobs_without_gpus_beside_a_broken_gpu_driver(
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


def described(slurm, job):
    return dict(re.findall(r"(\w+)=(\S+)", slurm.call("scontrol", "show", "job", job)))


def test_a_job_gets_what_the_settings_say_whatever_is_exported(start, slurm):
    exported = {"PARTITION": "nowhere", "GRES": "gpu:2", "MEM_PER_CPU": "1", "ARRAY_INX": "1-3"}
    exported |= {"WAIT": "1", "TIMELIMIT": "77", "CONSTRAINT": "a100"}
    variables = [f"SBATCH_{name}={value}" for name, value in exported.items()]
    lines = [*NEVER["job_extra_directives"], "--gres disk:5"]
    program = start(exported=variables, queue="urgent", job_extra_directives=lines)
    job = described(slurm, program.says(r"submitted job (\d+)")[1])
    assert len(slurm.queue()) == 1
    assert (job["Partition"], job["MinMemoryNode"]) == ("urgent", "2G")
    assert job["TresPerNode"] == "gres:disk:5,gres:gpu:1"
    # The settings say nothing of these two.
    assert (job["TimeLimit"], job["Features"]) == ("01:17:00", "a100")
    ignored = program.says("ignore the exported (.*)")[1].replace("SBATCH_", "").split(", ")
    assert {*ignored} == exported.keys() - {"TIMELIMIT", "CONSTRAINT"}


def test_the_drivers_job_leaves_to_the_workers_what_is_meant_for_gpu_nodes(start, slurm):
    lines = ["-C a100 --comment=ours", "--exclusive", "--gpu-bind=closest", "--partition=gpu"]
    settings = {"job_extra_directives": [*lines, *NEVER["job_extra_directives"]]}
    exported = "SBATCH_CONSTRAINT=a100", "SBATCH_GPUS=1", "SBATCH_PARTITION=gpu"
    printed = start("--submit", exported=exported, driver={"queue": "urgent"}, **settings).ends()
    job = described(slurm, re.search(r"SLURM job (\d+)", printed)[1])
    assert (job["Partition"], job["Features"], job["Comment"]) == ("urgent", "(null)", "ours")
    assert job["OverSubscribe"] == "OK"
    assert not [key for key in job if key.startswith(("TresPer", "TresBind"))]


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
