"""Starts and stops real servers on loopback: Ringkeeper, or ZooKeeper to compare it with."""

import contextlib
import enum
import functools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Self

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent.parent / "target"
HOST = "127.0.0.1"
# Only a broken server uses this up, so it can be long enough for a crowded machine.
PATIENCE_S = 60
# These JVMs live for seconds: the optimising compiler and parallel collectors only cost time.
JAVA = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8"]

SUPER_CREDENTIAL = "super:test"
COMMON_SETTINGS = {
    "tickTime": "2000",
    "initLimit": "10",
    "syncLimit": "5",
    "maxClientCnxns": "0",
    "4lw.commands.whitelist": "*",
    "admin.enableServer": "false",
    "DigestAuthenticationProvider.superDigest": "super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
}


class Product(enum.Enum):
    RINGKEEPER = "ringkeeper"
    ZOOKEEPER = "zookeeper"

    def command(
        self, flags: list[str], release: str | None = None, has_defaults: bool = False
    ) -> list[str]:
        if self is Product.RINGKEEPER:
            # Several shards, so that the sessions of one test land on different cores.
            return [binary("ringkeeper"), *([] if has_defaults else ["-Dcores=3"]), *flags]
        java = ["java"] if has_defaults else JAVA
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        return [*java, "-cp", zookeeper_classpath(release), *flags, main]


UNDER_TEST = Product(os.environ.get("INTEROP_SERVER", "ringkeeper"))


def binary(name: str) -> str:
    return str(Path(os.environ.get("INTEROP_BIN_DIR", TARGET / "debug"), name))


@functools.cache
def zookeeper_classpath(release: str | None = None) -> str:
    command = [str(HERE / "zookeeper-classpath"), release or ""]
    return subprocess.check_output(command, text=True).strip()


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.02)


class Port:
    """A port that stays ours while its server is down.

    The socket never listens, so a server that sets SO_REUSEADDR can bind beside it, while the
    kernel gives the number to nobody else.
    """

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((HOST, 0))
        self.number: int = self._socket.getsockname()[1]

    def release(self) -> None:
        self._socket.close()


class Server:
    """One server process, which keeps its ports and its data from one start to the next."""

    def __init__(self, number: int, command: list[str]) -> None:
        self.number = number
        self.command = command
        self._ports = (Port(), Port(), Port(), Port())
        self.port, self.secure_port, quorum_port, election_port = (
            port.number for port in self._ports
        )
        self.secure_address = f"{HOST}:{self.secure_port}"
        self.address = f"{HOST}:{self.port}"
        self.member_line = f"{HOST}:{quorum_port}:{election_port}:participant;{self.address}"
        self._directory = Path(tempfile.mkdtemp(prefix="ringkeeper-interop-"))
        self.data = self._directory / "data"
        self._process: subprocess.Popen[bytes] | None = None

    def configure(self, settings: Mapping[str, str]) -> None:
        self.data.mkdir()
        (self.data / "myid").write_text(f"{self.number}\n")
        own = {"dataDir": self.data, "clientPort": self.port, "clientPortAddress": HOST}
        lines = (f"{key}={value}\n" for key, value in {**settings, **own}.items())
        (self._directory / "zoo.cfg").write_text("".join(lines))

    def add_settings(self, settings: Mapping[str, object]) -> None:
        with (self._directory / "zoo.cfg").open("a") as file:
            file.writelines(f"{key}={value}\n" for key, value in settings.items())

    @property
    def running(self) -> bool:
        return self._process is not None

    def run(self) -> None:
        if self._process is None:
            with (self._directory / "log").open("ab") as log:
                command = [*self.command, str(self._directory / "zoo.cfg")]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )

    def stop(self) -> None:
        self._end(subprocess.Popen.terminate)

    def kill(self) -> None:
        self._end(subprocess.Popen.kill)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        assert self._process is not None
        self._process.send_signal(SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(SIGCONT)

    def _end(self, signal: Callable[[subprocess.Popen[bytes]], None]) -> None:
        if self._process is not None:
            self._check_alive()
            signal(self._process)
            self._process.wait(PATIENCE_S)
            self._process = None

    def _check_alive(self) -> None:
        if self._process is not None and (status := self._process.poll()) is not None:
            self._process = None
            raise RuntimeError(f"server {self.number} exited with {status}:\n{self.log()}")

    def destroy(self) -> None:
        try:
            self.kill()
        finally:
            shutil.rmtree(self._directory)
            for port in self._ports:
                port.release()

    def log(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def ask(self, word: str) -> str:
        """The answer to a four-letter word."""
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(word.encode())
            return connection.makefile().read()

    def mode(self) -> str | None:
        """The role that `srvr` shows, or None while the server is not serving."""
        self._check_alive()
        try:
            return self.ask("srvr").partition("Mode: ")[2].partition("\n")[0] or None
        except (ConnectionError, TimeoutError):
            return None


class Ensemble:
    """A standalone server or a cluster. `properties` are the settings that go in -D flags."""

    def __init__(
        self,
        size: int,
        product: Product = UNDER_TEST,
        settings: Mapping[str, str] = {},
        properties: Mapping[str, str] = {},
        release: str | None = None,
        has_defaults: bool = False,
    ) -> None:
        command = product.command(
            [f"-D{key}={value}" for key, value in properties.items()], release, has_defaults
        )
        self.servers = [Server(number, command) for number in range(1, size + 1)]
        # ZooKeeper 3.4 takes no client address in a member's line.
        lines = [
            it.member_line.split(";")[0] if release == "3.4.14" else it.member_line for it in self
        ]
        members = {f"server.{at}": line for at, line in enumerate(lines, 1) if size > 1}
        for server in self:
            server.configure({**COMMON_SETTINGS, **settings, **members})
        self.connect_string = ",".join(server.address for server in self)

    def __iter__(self) -> Iterator[Server]:
        return iter(self.servers)

    def start(self) -> None:
        """Starts whichever servers are down, and waits until all of them serve."""
        for server in self:
            server.run()
        serving = {"standalone", "leader", "follower"}
        wait_until(lambda: {server.mode() for server in self} <= serving, "every server to serve")

    def crash(self) -> None:
        """kill -9 for every server, then a restart."""
        for server in self:
            server.kill()
        self.start()

    def crash_leader(self) -> None:
        """kill -9 for the leader alone, which comes back once the others have replaced it."""
        leader = next(each for each in self if each.mode() in ("leader", "standalone"))
        leader.kill()
        if others := [server for server in self if server is not leader]:
            wait_until(lambda: any(each.mode() == "leader" for each in others), "a new leader")
        self.start()

    def logs(self) -> list[str]:
        return [f"--- log of server {each.number}\n{each.log()[-4000:]}" for each in self]

    def destroy(self) -> None:
        """Fails if a server had ended by itself, after cleaning up all of them."""
        with contextlib.ExitStack() as cleanup:
            for server in self:
                cleanup.callback(server.destroy)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # pytest shows this only for a test that failed.
        print(*self.logs(), sep="\n")
        self.destroy()
