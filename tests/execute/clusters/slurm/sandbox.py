"""A real one-node SLURM with two stand-in GPUs, in network and process namespaces of its own."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.execute.programs import until

_PROGRAMS = "unshare", "nsenter", "ip", "ss", "munged", "slurmctld", "slurmd", "sbatch"
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
MessageTimeout=60
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=gpu Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""
# The second address lets getaddrinfo resolve loopback. All ends when standard input closes.
_BOOT = """
ip link set lo up && ip addr add 127.0.0.2/8 dev lo || exit
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.sock" \
    --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.sock ]; do sleep 0.05; done
slurmctld -D -c &
slurmd -D -N localhost &
touch ready
read -r
"""


class Slurm:
    def __init__(self, first_process, config):
        self._first = psutil.Process(first_process)
        self._config = config

    def inside(self, *line):
        """The command line that runs `line` in the namespaces, in its current directory."""
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--pid", "--mount", "--wd=."]
        return [*enter, "env", f"SLURM_CONF={self._config}", *map(str, line)]

    def call(self, *line, check=True):
        done = subprocess.run(self.inside(*line), capture_output=True, text=True, timeout=200)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self, states=None):
        """The state of each job that is in the queue, by number."""
        listed = self.call("squeue", "-h", "-o", "%i %T", *(["-t", states] if states else []))
        return dict(line.split() for line in listed.splitlines())

    def job_processes(self):
        return self._first.children(recursive=True)

    def clear(self):
        if jobs := self.queue():
            self.call("scancel", *jobs, check=False)
            until(lambda: not self.queue())


@contextlib.contextmanager
def running_slurm():
    missing = [name for name in _PROGRAMS if shutil.which(name) is None]
    assert not missing, f"{missing} not found: apt-get install slurm-wlm munge iproute2"
    assert os.geteuid() == 0, "the SLURM tests make namespaces and devices, which takes root"
    # Not under pytest's folder: the path of a socket may hold only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        home.chmod(0o755)
        for name in ("state", "spool", "dev"):
            (home / name).mkdir()
        for name in ("gpu0", "gpu1"):
            os.mknod(home / "dev" / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        (home / "slurm.conf").write_text(_CONFIG.format(home=home))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/dev/gpu[0-1]\n")
        line = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (
            open(home / "log", "w") as log,
            subprocess.Popen(
                [*line, "bash", "-c", _BOOT],
                cwd=home,
                env={**os.environ, "SLURM_CONF": str(home / "slurm.conf")},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            ) as unshare,
        ):
            try:
                explain = (home / "log").read_text
                until(lambda: (home / "ready").exists() or unshare.poll() is not None, explain)
                assert unshare.poll() is None, explain()
                slurm = Slurm(psutil.Process(unshare.pid).children()[0].pid, home / "slurm.conf")
                until(lambda: "idle\n" in slurm.call("sinfo", "-ho", "%t", check=False), explain)
                yield slurm
            finally:
                unshare.kill()
