"""Two hosts on this machine: network namespaces, joined by a veth pair and by nothing else.

They belong to a user namespace of their own, so they need no privileges.
"""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

_LINK = "wire"


@dataclass(frozen=True)
class Host:
    holder: int  # The process that keeps its namespaces.
    address: str

    def command(self, *words):
        """Runs these words on this host."""
        spaces = ["--user", "--net", "--preserve-credentials"]
        return ["nsenter", f"--target={self.holder}", *spaces, *map(str, words)]

    def run(self, *words):
        subprocess.run(self.command(*words), check=True)

    def slow_down(self):
        """It sends 1 MB a second from now on."""
        shaper = ["tbf", "rate", "8mbit", "burst", "32kb", "latency", "1s"]
        try:
            self.run(_ip("tc"), "qdisc", "add", "dev", _LINK, "root", *shaper)
        except subprocess.CalledProcessError:
            pytest.skip("this kernel cannot limit a link's rate")

    def enter(self):
        """Moves this process, which must have one thread, there. Returns its network interface."""
        libc = ctypes.CDLL(None, use_errno=True)
        with ExitStack() as stack:
            names = [f"/proc/{self.holder}/ns/{kind}" for kind in ("user", "net")]
            for file in [stack.enter_context(open(name)) for name in names]:
                if libc.setns(file.fileno(), 0) != 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return _LINK


def cut_link():
    """That of the calling process's host. Packets are lost, and neither side is told."""
    subprocess.run([_ip(), "link", "set", _LINK, "down"], check=True)


def _ip(program="ip"):
    """One of iproute2's programs."""
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


@contextmanager
def _holder(*command):
    words = [*command, "sh", "-c", "echo; exec cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as process:
        if not process.stdout.readline():
            pytest.skip(f"namespaces are not allowed here: {process.stderr.read().strip()}")
        yield process.pid


@contextmanager
def two_hosts():
    if not (_ip() and shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("it needs ip, unshare and nsenter")
    with ExitStack() as stack:
        first = Host(stack.enter_context(_holder("unshare", "-rn")), "10.77.0.1")
        second = Host(stack.enter_context(_holder(*first.command("unshare", "-n"))), "10.77.0.2")
        peer = ["peer", "name", _LINK, "netns", second.holder]
        try:
            first.run(_ip(), "link", "add", _LINK, "type", "veth", *peer)
        except subprocess.CalledProcessError:
            pytest.skip("this kernel makes no veth pairs")
        for host in (first, second):
            host.run(_ip(), "address", "add", f"{host.address}/24", "dev", _LINK)
            for link in ("lo", _LINK):
                host.run(_ip(), "link", "set", link, "up")
        yield first, second
