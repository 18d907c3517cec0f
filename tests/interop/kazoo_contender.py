"""The contender on kazoo. `contenders.py` describes its commands."""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ringkeeper
from kazoo.exceptions import CancelledError, LockTimeout

from kazoo_client import connected

CLASSES = {"mutex": "Lock", "write": "WriteLock", "read": "ReadLock"}


def now() -> int:
    return time.time_ns() // 1000


def timed_hold(lock: Any) -> str:
    asked = now()
    with lock:
        granted = now()
        time.sleep(0.001)
        return f"{asked},{granted},{now()}"


def obey(lock: Any, command: str, number: int | None) -> object:
    match command, number:
        case "take", _:
            lock.acquire(timeout=None if number is None else number / 1000)
            return "holding"
        case "cancel", int(delay):
            threading.Timer(delay / 1000, lock.cancel).start()
            return lock.acquire()
        case "token", _:
            return lock.token
        case "lost", _:
            return lock.lost.wait() and "lost"
        case "release", _:
            return lock.release() and "released"
        case "count", int(times):
            counter = Path(os.environ["COUNTER"])
            for _ in range(times):
                with lock:
                    before = counter.read_text()
                    time.sleep(0.005)
                    counter.write_text(f"{before}{lock.token}\n")
            return "counted"
        case "time", int(times):
            return " ".join(timed_hold(lock) for _ in range(times))
    raise ValueError(command)


if __name__ == "__main__":
    with connected(os.environ["SERVERS"]) as client:
        name, path = CLASSES[sys.argv[1]], os.environ["LOCK_PATH"]
        is_ours = sys.argv[2] == "ours"
        lock = getattr(ringkeeper, name)(client, path) if is_ours else getattr(client, name)(path)
        for line in sys.stdin:
            command, _, number = line.strip().partition(" ")
            try:
                answer = obey(lock, command, int(number) if number else None)
            except LockTimeout:
                answer = "timeout"
            except CancelledError:
                answer = "cancelled"
            print(answer, flush=True)
