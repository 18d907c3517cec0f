"""`rkcli locks` reads the nodes that kazoo's locks make."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from kazoo_client import connected
from servers import PATIENCE_S, binary, wait_until


def test_holders_and_waiters(ensemble):
    # The server that kazoo waited on is the one sure to have every node.
    address = ensemble.servers[0].address
    with ThreadPoolExecutor() as threads, connected(address) as client:
        client.Lock("/mutex", "ann").acquire()
        client.ReadLock("/shared", "bob").acquire()
        client.ReadLock("/shared", "cy").acquire()
        writer = client.WriteLock("/shared", "di")
        threads.submit(writer.acquire, timeout=PATIENCE_S)
        wait_until(lambda: len(client.get_children("/shared")) == 3, "the writer to queue")
        report = subprocess.check_output([binary("rkcli"), "-server", address, "-json", "locks"])
        writer.cancel()

    contenders = [
        (lock["path"], side, contender["mode"], contender["owner"])
        for lock in json.loads(report)["locks"]
        for side in ("holders", "waiters")
        for contender in lock[side]
    ]
    assert contenders == [
        ("/mutex", "holders", "exclusive", "ann"),
        ("/shared", "holders", "shared", "bob"),
        ("/shared", "holders", "shared", "cy"),
        ("/shared", "waiters", "exclusive", "di"),
    ]
