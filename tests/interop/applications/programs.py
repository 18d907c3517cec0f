"""Runs an application's processes, and waits for what they do."""

import functools
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from servers import HERE, JAVA

# Several JVMs start at once, perhaps on two busy cores.
PATIENCE_S = 240

T = TypeVar("T")


@functools.cache
def classpath(directory: str) -> str:
    return subprocess.check_output([HERE / "maven-classpath", directory], text=True).strip()


def java(application: str, *arguments: str) -> list[str]:
    return [*JAVA, "-cp", classpath(f"applications/{application}"), *arguments]


def output_of(command: Sequence[str]) -> str:
    """Runs a tool that must succeed."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_S
    )
    if done.returncode != 0:
        raise RuntimeError(f"exit {done.returncode}:\n{done.stdout}\n{done.stderr[-8000:]}")
    return done.stdout


class Daemon:
    """A long-running process, whose output is kept from one start to the next."""

    def __init__(self, command: Sequence[str], log: Path, user: str | None) -> None:
        self._command = command
        self._user = user
        self.log = log
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self.log.parent,
                user=self._user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def lines(self) -> list[str]:
        """The output so far, less a last line that is half written."""
        return self.log.read_text(errors="replace").split("\n")[:-1]

    def check_alive(self) -> None:
        if self._process is not None and (status := self._process.poll()) is not None:
            raise RuntimeError(f"{self.log.stem} exited with {status}")


class Daemons:
    """All the long-running processes of one test, and a directory for their files."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._started: list[Daemon] = []

    def start(self, name: str, command: Sequence[str], user: str | None = None) -> Daemon:
        daemon = Daemon(command, self.directory / f"{name}.log", user)
        daemon.start()
        self._started.append(daemon)
        return daemon

    def wait_for(self, find: Callable[[], T | None], what: str) -> T:
        """The first true value of `find`. Gives up at once if a daemon has ended by itself."""
        deadline = time.monotonic() + PATIENCE_S
        while not (found := find()):
            for daemon in self._started:
                daemon.check_alive()
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_S} s for {what}")
            time.sleep(0.5)
        return found

    def kill_all(self) -> None:
        for daemon in self._started:
            daemon.kill()

    def logs(self) -> list[str]:
        return [
            f"--- log of {each.log.stem}\n{each.log.read_text(errors='replace')[-8000:]}"
            for each in self._started
        ]
