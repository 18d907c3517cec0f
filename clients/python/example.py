"""Takes a lock, and works while it holds it: python example.py [host:port]"""

import sys

from kazoo.client import KazooClient

import ringkeeper

client = KazooClient(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:2181")
client.start()
with ringkeeper.Lock(client, "/locks/index") as lock:
    for step in range(3):
        if lock.lost.wait(0.1):
            break
        print(f"step {step} with fencing token {lock.token}")
client.stop()
