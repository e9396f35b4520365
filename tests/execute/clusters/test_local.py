import os
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from tests.cases import COMMAND
from tests.execute.programs import Program, until

SCRIPT = """
import sys, numpy as np, daskdedup
print("started")
def halve(block):
    return block[:, :2]
pipeline = daskdedup.read(np.eye(4) + 1).map(halve).dedup(eps=0.01)
print(pipeline.run(sys.argv[1], **WHERE).summary["kept"])
print(sorted({"torch", "cupy", "jax"} & set(sys.modules)))
"""
NOTEBOOK = """
import ast, asyncio, sys
code = compile(open(sys.argv[2]).read(), "<cell>", "exec")
async def cell():
    exec(code, globals())
asyncio.run(cell())
"""


@pytest.mark.parametrize(
    ("in_event_loop", "where"),
    [
        (False, {"workers": 1}),
        (True, {}),
        pytest.param(True, {"workers": 1}, marks=pytest.mark.system),
    ],
)
@pytest.mark.system
def test_a_script_with_no_main_guard_and_a_notebook_cell_both_work(tmp_path, in_event_loop, where):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.replace("WHERE", repr(where)))
    line = (
        ["-c", NOTEBOOK, tmp_path / "run", script] if in_event_loop else [script, tmp_path / "run"]
    )
    ended = subprocess.run([sys.executable, *line], capture_output=True, text=True)
    assert ended.stdout.split() == ["started", "3", "[]"], ended.stderr
    assert "Dashboard: http://127.0.0.1:" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert "Warning" not in ended.stderr


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.system
def test_a_local_cluster_listens_on_loopback_only_and_leaks_no_setting(processes):
    def thread_counts():
        return {name: value for name, value in os.environ.items() if "THREADS" in name}

    before = thread_counts()
    with local_client(Resources(1, 1, 10**9), processes) as (_, dashboard):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [c for process in family for c in process.net_connections("tcp")]
        assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}
        with urllib.request.urlopen(dashboard) as page:
            assert b"Dask" in page.read()
    assert thread_counts() == before


def printed_with_client(processes, line, before=""):
    """What a line prints in a new process, where Dask and multiprocessing have started nothing."""
    code = (
        "import signal\n"
        "from daskdedup.execute.clusters.local import Resources, local_client\n"
        f"{before}\n"
        f"with local_client(Resources(1, 1, 10**9), {processes}) as (client, _): print({line})"
    )
    return subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120)


def test_workers_in_this_process_need_no_route_to_a_network():
    unreachable = "from distributed.comm import inproc; del inproc.get_ip"
    address = printed_with_client(False, "client.scheduler.address", unreachable)
    assert address.startswith("inproc://127.0.0.1/")


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.system)])
@pytest.mark.usefixtures("broken_nvml")
def test_a_cluster_of_cpus_works_beside_a_broken_gpu_driver(processes):
    assert printed_with_client(processes, "client.submit(abs, -7).result()") == "7\n"


@pytest.mark.system
def test_the_first_worker_that_a_process_starts_is_deaf_to_ctrl_c():
    blocked = "client.run(signal.pthread_sigmask, signal.SIG_BLOCK, [])"
    assert "SIGINT" in printed_with_client(True, blocked)


@pytest.mark.system
@pytest.mark.parametrize("moment", ["starting", "searching", "restarted"])
def test_ctrl_c_at_a_terminal_gives_one_line_and_leaves_no_worker(
    moment, gate, vectors_file, tmp_path
):
    line = [*COMMAND, "dedup", vectors_file, "--out", "run", "--workers", "1", "--device", "cpu"]
    with Program(line, tmp_path / "log", gate.environment) as program:
        driver = psutil.Process(program.process.pid)

        def workers():
            return [p for p in driver.children() if "--multiprocessing-fork" in p.cmdline()]

        (worker,) = program.until(workers)
        if moment != "starting":
            program.until(gate.held)
        if moment == "restarted":
            (gate.folder / "held-0").unlink()
            worker.kill()
            program.until(gate.held)
            (worker,) = workers()
        os.killpg(driver.pid, signal.SIGINT)
        printed = program.ends(130)
        until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        assert program.text() == printed
    assert printed.endswith("daskdedup: interrupted; run the same command to go on\n")
    assert "Warning" not in printed
