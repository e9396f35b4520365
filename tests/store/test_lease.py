import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.store.folder import Folder
from daskdedup.store.lease import Lease, owner

ELSEWHERE = {"host": "node7", "machine": "node7", "pid": 1, "started": "0", "token": "", "time": 0}


@pytest.fixture
def root(tmp_path, tune):
    tune(heartbeat_seconds=0.05)
    return Folder(str(tmp_path))


def test_a_killed_process_s_lease_is_taken_over_without_waiting(root):
    script = (
        "import sys; from daskdedup.store.lease import Folder, Lease\n"
        "with Lease(Folder(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, root.path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match=f"process {holder.pid}"), Lease(root):
            pass
        holder.kill()
    assert owner(root) is None
    with Lease(root, say=pytest.fail):
        assert owner(root)
    assert root.names() == []


def test_another_host_s_lease_holds_while_it_beats(root, tune):
    with Lease(root):
        tune(machine=lambda: "another host")
        with pytest.raises(InputError, match="in use"), Lease(root):
            pass


def test_another_host_s_lease_expires_without_a_heartbeat(root, tune):
    tune(expiry_seconds=0.2)
    root.write_json("lease/4", ELSEWHERE)
    with Lease(root) as held:
        held.check(fresh=True)
        assert (root / "lease").names()[-1] == "5"


def test_a_run_that_was_taken_over_stops_and_leaves_the_new_lease(root):
    with Lease(root) as held:
        root.write_json("lease/2", ELSEWHERE)
        with pytest.raises(DaskdedupError, match="taken over"):
            held.check(fresh=True)
    assert root.read_json("lease/2") == ELSEWHERE


def test_of_many_that_race_one_wins(root):
    start, end = threading.Barrier(6), threading.Barrier(6)

    def race(_):
        start.wait()
        with contextlib.suppress(InputError), Lease(root):
            end.wait()
            return True
        end.wait()
        return False

    with ThreadPoolExecutor(6) as pool:
        assert [sum(pool.map(race, range(6))) for _ in range(10)] == [1] * 10
