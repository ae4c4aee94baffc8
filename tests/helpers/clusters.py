"""A real Slurm and a real sshd on loopback, each with the four nodes n1 to n4."""

import contextlib
import getpass
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from pytest_gpuaccept.core.load_lock import MACHINE_VARIABLE
from tests.helpers.services import program

NODES = ("n1", "n2", "n3", "n4")


def free_ports(count, address="127.0.0.1"):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind((address, 0))
        return [probe.getsockname()[1] for probe in probes]


def eventually(read, what, seconds=120):
    until = time.monotonic() + seconds
    while not (found := read()):
        if time.monotonic() > until:
            pytest.fail(f"not within {seconds} s: {what() if callable(what) else what}")
        time.sleep(0.1)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _daemon(name):
    """A user's PATH often lacks sbin."""
    return str(path) if (path := Path("/usr/sbin", name)).exists() else program(name)


class _Daemons:
    def __init__(self, folder):
        self.folder, self.env, self._started = folder, {}, {}
        folder.mkdir()

    def _start(self, name, *argv):
        with (self.folder / f"{name}.log").open("a") as log:
            self._started[name] = subprocess.Popen(
                list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | self.env
            )

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()[-1500:]}" for path in self.folder.glob("*.log"))

    def run(self, *argv):
        return subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True, timeout=120)

    def __enter__(self):
        try:
            self._come_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._started.values()):
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.wait()


class Slurm(_Daemons):
    arguments = ("--via", "slurm")
    resources = "CPUs=1"

    def _configure(self):
        controller, *ports = free_ports(5)
        here, user, host = self.folder, getpass.getuser(), socket.gethostname().partition(".")[0]
        lines = [
            "ClusterName=loopback",
            f"SlurmctldHost={host}(127.0.0.1)",
            f"SlurmctldPort={controller}",
            f"SlurmUser={user}",
            f"SlurmdUser={user}",
            f"AuthInfo=socket={here}/munge",
            f"StateSaveLocation={here}",
            f"SlurmctldPidFile={here}/slurmctld.pid",
            f"SlurmdSpoolDir={here}/%n",
            f"TmpFS={here}/%n",  # PMIx makes a folder of one name there on every node.
            f"SlurmdPidFile={here}/%n.pid",
            "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "MpiDefault=none",
            "SlurmdParameters=config_overrides",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1",
            *(
                f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} {self.resources}"
                for node, port in zip(NODES, ports, strict=True)
            ),
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        (here / "slurm.conf").write_text("\n".join(lines) + "\n")
        self.env = {"SLURM_CONF": str(here / "slurm.conf")}

    def _come_up(self):
        here = self.folder
        self._configure()
        (here / "key").write_bytes(os.urandom(128))
        (here / "key").chmod(0o600)
        files = (f"--{name}-file={here}/{name}" for name in ("key", "pid", "seed"))
        self._start("munged", _daemon("munged"), "--foreground", "--force", f"--socket={here}/munge", *files)
        eventually((here / "munge").exists, self.logs)
        self._start("slurmctld", _daemon("slurmctld"), "-D")
        for node in NODES:
            self._start(node, _daemon("slurmd"), "-D", "-N", node)
        eventually(lambda: self.run("sinfo", "-h", "-o%D %T").stdout.strip() == "4 idle", self.logs)

    def state_and_reason(self, node):
        """Its state and its reason."""
        return tuple(self.run("sinfo", "-h", f"-n{node}", "-o%T|%E").stdout.strip().split("|"))

    def jobs(self):
        return self.run("squeue", "-h", "-o%i").stdout.split()

    def __exit__(self, *_):
        if "n4" in self._started:  # Its slurmstepd are no children of slurmd.
            self.run("scancel", "--partition=all")
            until = time.monotonic() + 40
            while self.jobs() and time.monotonic() < until:
                time.sleep(0.2)
        super().__exit__()


class SlurmWithGres(Slurm):
    """Slurm counts two GPUs on each node. Any device file serves for that."""

    resources = "CPUs=2 Gres=gpu:2"

    def _configure(self):
        super()._configure()
        with (self.folder / "slurm.conf").open("a") as conf:
            conf.write("GresTypes=gpu\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core\n")
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")


class Sshd(_Daemons):
    """The nodes are at 127.0.0.3, and let nobody in who has not come through the jump host."""

    def _key(self, name):
        subprocess.run([program("ssh-keygen"), "-q", "-ted25519", "-N", "", "-f", self.folder / name], check=True)
        return (self.folder / f"{name}.pub").read_text()

    def _come_up(self):
        here, [self.port] = self.folder, free_ports(1, "127.0.0.3")
        (here / "known_hosts").write_text(f"testbed {self._key('host')}")
        self._key("user"), self._key("stranger")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        (here / "sshd_config").write_text(
            f"Port {self.port}\nListenAddress 127.0.0.2\nListenAddress 127.0.0.3\nHostKey {here}/host\nPidFile none\n"
            f"AuthorizedKeysFile {here}/user.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nPermitRootLogin yes\n"
            f"SetEnv {MACHINE_VARIABLE}={os.environ[MACHINE_VARIABLE]}\n"
            # ssh itself connects from 127.0.0.4, and the jump host from elsewhere.
            "Match LocalAddress 127.0.0.3 Address 127.0.0.4\n  PubkeyAuthentication no\n"
        )
        self.configure()
        self._start("sshd", _daemon("sshd"), "-D", "-e", "-f", here / "sshd_config")
        eventually(lambda: f"listening on 127.0.0.2 port {self.port}" in self.logs(), self.logs)

    def configure(self, first=""):
        """Writes the user's ssh config. ssh takes the first value of each option."""
        here = self.folder
        self.config = here / "config"
        self.config.write_text(
            f"{first}\nHost jump\n  HostName 127.0.0.2\n  ProxyJump none\n"
            f"Host *\n  HostName 127.0.0.3\n  ProxyJump jump\n  Port {self.port}\n  BindAddress 127.0.0.4\n"
            f"  HostKeyAlias testbed\n  UserKnownHostsFile {here}/known_hosts\n  IdentitiesOnly yes\n"
            f"Host * !refusing\n  IdentityFile {here}/user\nHost refusing\n  IdentityFile {here}/stranger\n"
        )
        self.arguments = ("--via", "ssh", f"--site-arg=-F{self.config}")
