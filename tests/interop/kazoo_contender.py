"""A contender for test_mixed_locks.py. Its lines of input take and release the lock in turn."""

import os
import sys

from kazoo_client import connected

if __name__ == "__main__":
    with connected(os.environ["SERVERS"]) as client:
        lock = getattr(client, sys.argv[1])(os.environ["LOCK_PATH"])
        while sys.stdin.readline():
            with lock:
                print("holding", flush=True)
                sys.stdin.readline()
