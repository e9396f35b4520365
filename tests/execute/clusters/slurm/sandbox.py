"""A real SLURM, in network and process namespaces of its own. Each node has two stand-in GPUs.

By default all of it is one host that has only loopback. Compute nodes can also be hosts apart,
each with its own name, processes, addresses and scratch folder. They share all other files.
"""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import psutil

from tests.execute.programs import until

_PROGRAMS = "unshare", "nsenter", "ip", "ss", "munged", "slurmctld", "slurmd", "sbatch"
_PACKAGES = "slurm-wlm slurmdbd mariadb-server-core munge iproute2"
#: The networks that join hosts, by interface. SLURM uses the first. Node N is host N of each.
NETWORKS = {"eth0": "192.0.2", "ib0": "198.51.100"}
LOGIN = 100
_CONFIG = """\
ClusterName={name}
SlurmctldHost={controller}
SlurmUser=root
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/{name}
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/{name}.pid
SlurmdPidFile={home}/slurmd-%n.pid
MailProg=/bin/true
MessageTimeout=60
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu,disk
NodeName=DEFAULT CPUs=8 RealMemory=16000 Gres=gpu:2,disk:no_consume:100 Features=a100
{nodes}
PartitionName=gpu Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={home}/munge.sock
"""
_DATABASE = """\
AuthInfo=socket={home}/munge.sock
DbdHost=localhost
PidFile={home}/slurmdbd.pid
StorageType=accounting_storage/mysql
"""
# The second address lets getaddrinfo resolve loopback.
_BOOT = """
set -e
mount -t tmpfs none /run
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.sock" \
    --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.sock ]; do sleep 0.05; done
"""
# SLURM's commands find other clusters through its database.
_BOOT_NEIGHBOR = """
mkdir /run/mysqld /run/database
mariadbd --no-defaults --user=root --datadir=/run/database --socket=/run/mysqld/mysqld.sock \
    --skip-networking --skip-grant-tables &
until [ -S /run/mysqld/mysqld.sock ]; do sleep 0.05; done
slurmdbd -D &
until ss -Hltn sport 6819 | grep -q .; do sleep 0.05; done
SLURM_CONF="$PWD/neighbor.conf" slurmctld -D -c &
"""
_BOOT_NETWORK = """
ip link add name {interface} up type bridge
ip addr add {network}.{login}/24 dev {interface}
for n in {numbers}; do
    ip link add name {interface}-node$n up master {interface} \
        type veth peer name {interface} netns node$n
    ip -n node$n addr add {network}.$n/24 dev {interface}
    ip -n node$n link set {interface} up
done
"""
_BOOT_NODE = """
ip netns add {node}
ip -n {node} link set lo up
mkdir -p scratch scratch-{node}
start_{node}() {{
    nsenter --net=/run/netns/{node} unshare --uts --pid --fork --mount-proc bash -c \
        'hostname {node} && mount --bind scratch-{node} scratch && slurmd -D; exit'
}}
"""


class Slurm:
    def __init__(self, first_process, home, cluster="test"):
        self._first, self._home = psutil.Process(first_process), home
        self._config = home / ("slurm.conf" if cluster == "test" else f"{cluster}.conf")
        #: The path at which each node that is a host apart sees a folder of its own.
        self.scratch = home / "scratch"

    def neighbor(self):
        """The site as users of its other cluster see it. No job ever starts on that one."""
        return Slurm(self._first.pid, self._home, "neighbor")

    def scratch_of(self, node):
        return self._home / f"scratch-{node}"

    def inside(self, *line):
        """The command line that runs `line` on the login node, in its current directory."""
        spaces = "--net", "--pid", "--mount", "--uts"
        enter = ["nsenter", f"--target={self._first.pid}", *spaces, "--wd=."]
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
    def cut_off(self, node):
        """Unplug a node from every network. It keeps the shared files, and goes on running."""
        try:
            for interface in NETWORKS:
                self.call("ip", "link", "set", f"{interface}-{node}", "nomaster")
            yield
        finally:
            for interface in NETWORKS:
                self.call("ip", "link", "set", f"{interface}-{node}", "master", interface)

    @contextlib.contextmanager
    def firewalled(self, address, port):
        """Drop what the login node sends to `address`, but for SLURM's and from `port`."""
        void, ip = f"{NETWORKS['eth0']}.250", partial(self.call, "ip")
        ip("neigh", "replace", void, "lladdr", "02:00:00:00:00:01", "dev", "eth0")
        ip("route", "replace", "default", "via", void, "table", 9)
        rules = [f"sport {port}", "sport 6817", "dport 6818"]
        rules = [*(f"ipproto tcp {rule} table main" for rule in rules), "table 9"]
        try:
            for place, rule in enumerate(rules, 1):
                ip("rule", "add", "priority", place, "to", address, *rule.split())
            yield
        finally:
            for place in range(1, len(rules) + 1):
                ip("rule", "del", "priority", place, check=False)


def _configure(home, nodes, neighbor):
    """Write SLURM's files, and give the script that starts it. All ends when its input closes."""
    first, boot = NETWORKS["eth0"], _BOOT
    hosts = {f"node{n}": f"{first}.{n}" for n in range(1, nodes + 1)}
    shape = {"home": home, "controller": f"login({first}.{LOGIN})"}
    if hosts:
        known = {**hosts, "login": f"{first}.{LOGIN}", "localhost": "127.0.0.1"}
        (home / "hosts").write_text("".join(f"{at} {name}\n" for name, at in known.items()))
        boot += "hostname login; mount --bind hosts /etc/hosts"
        boot += "".join(_BOOT_NODE.format(node=node) for node in hosts)
        numbers = " ".join(node.removeprefix("node") for node in hosts)
        for name, network in NETWORKS.items():
            boot += _BOOT_NETWORK.format(
                interface=name, network=network, login=LOGIN, numbers=numbers
            )
        daemons = "".join(f"start_{node} &\n" for node in hosts)
    else:
        hosts, shape["controller"] = {"localhost": "127.0.0.1"}, "localhost(127.0.0.1)"
        daemons = "slurmd -D -N localhost &\n"
    for node in hosts:
        (home / f"spool-{node}").mkdir()
    config = _CONFIG + _ACCOUNTING * neighbor
    listed = "\n".join(f"NodeName={name} NodeAddr={at}" for name, at in hosts.items())
    (home / "slurm.conf").write_text(config.format(name="test", nodes=listed, **shape))
    if neighbor:
        absent = "NodeName=absent NodeAddr=127.0.0.1 Port=7818 State=DOWN\nSlurmctldPort=7817"
        (home / "neighbor.conf").write_text(config.format(name="neighbor", nodes=absent, **shape))
        (home / "slurmdbd.conf").write_text(_DATABASE.format(home=home))
        (home / "slurmdbd.conf").chmod(0o600)
        boot += _BOOT_NEIGHBOR
    return f"{boot}slurmctld -D -c &\n{daemons}touch ready; read -r"


@contextlib.contextmanager
def running_slurm(nodes=0, neighbor=False):
    """Start the cluster "test", with `nodes` hosts apart, and perhaps the cluster "neighbor"."""
    needed = (*_PROGRAMS, *("slurmdbd", "mariadbd") * neighbor)
    missing = [name for name in needed if shutil.which(name) is None]
    assert not missing, f"{missing} not found: apt-get install {_PACKAGES}"
    assert os.geteuid() == 0, "the SLURM tests make namespaces and devices, which takes root"
    # Not under pytest's folder: the path of a socket may hold only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        home.chmod(0o755)
        for name in ("test", "neighbor", "dev"):
            (home / name).mkdir()
        for name in ("gpu0", "gpu1"):
            os.mknod(home / "dev" / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        (home / "gres.conf").write_text(f"Name=gpu File={home}/dev/gpu[0-1]\n")
        line = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (
            open(home / "log", "w") as log,
            subprocess.Popen(
                [*line, "bash", "-c", _configure(home, nodes, neighbor)],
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
                slurm = Slurm(psutil.Process(unshare.pid).children()[0].pid, home)
                states = "sinfo", "-ho", "%t", *["--clusters=test"] * neighbor
                until(lambda: {*slurm.call(*states, check=False).split()} == {"idle"}, explain)
                yield slurm
            finally:
                unshare.kill()
