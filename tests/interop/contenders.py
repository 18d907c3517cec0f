"""Programs that contend for the lock at $LOCK_PATH on $SERVERS, one for each client library.

Each answers every line of its input with one line. Times are in ms.

| Command | Answer |
|---|---|
| `take`, `take TIME` | `holding`, or `timeout` |
| `release` | `released` |
| `time N` | After N holds of 1 ms, `asked,granted,released` for each, in µs since 1970 |

Those of our own clients also take:

| Command | Answer |
|---|---|
| `cancel TIME` | `cancelled`, once it has waited for that long and been cancelled from outside |
| `token` | The fencing token |
| `lost` | `lost`, once the lock may be |
| `count N` | `counted`, after N times reading $COUNTER and writing it back with its token added |
"""

import contextlib
import functools
import os
import select
import subprocess
import sys
from collections.abc import Iterator

from servers import HERE, JAVA, PATIENCE_S, TARGET, binary, zookeeper_classpath

BUILT = TARGET / "interop"


@functools.cache
def java_classpath() -> str:
    jars = subprocess.check_output([HERE / "maven-classpath", "java"], text=True)
    return f"{BUILT / 'classes'}:{BUILT / 'locks.jar'}:{zookeeper_classpath()}:{jars}"


def command_of(kind: str) -> list[str]:
    """`kind` is a language or a stock library, then `mutex`, `write` or `read`, or their like."""
    library, _, side = kind.partition(" ")
    side, maker = side or "mutex", "stock" if library in ("curator", "kazoo", "zk") else "ours"
    if library in ("java", "curator"):
        return [*JAVA, "-cp", java_classpath(), "LockContender", side, maker]
    if library in ("python", "kazoo"):
        return [sys.executable, str(HERE / "kazoo_contender.py"), side, maker]
    if library in ("go", "zk"):
        return [str(BUILT / "go-client"), side, maker]
    if library == "etcd":
        return [str(BUILT / "etcd-contender")]
    return [binary("examples/contender"), side]


class Contender:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.process, self._input, self._output = process, process.stdin, process.stdout

    def send(self, command: str) -> None:
        self._input.write(f"{command}\n".encode())

    def answer(self, within_s: float = PATIENCE_S) -> str | None:
        """None if there is none yet."""
        if not select.select([self._output], [], [], within_s)[0]:
            return None
        line = self._output.readline().decode()
        assert line, f"{self.process.args!r} ended"
        return line.strip()

    def ask(self, command: str) -> str | None:
        self.send(command)
        return self.answer()


@contextlib.contextmanager
def running(command: list[str], **variables: str) -> Iterator[Contender]:
    pipe, environment = subprocess.PIPE, {**os.environ, **variables}
    with subprocess.Popen(command, 0, env=environment, stdin=pipe, stdout=pipe) as process:
        try:
            yield Contender(process)
        finally:
            process.terminate()


def contender(
    kind: str, servers: str, path: str, **variables: str
) -> contextlib.AbstractContextManager[Contender]:
    return running(command_of(kind), SERVERS=servers, LOCK_PATH=path, **variables)
