"""zkCli prints the same on Ringkeeper as on ZooKeeper, and rkcli prints what zkCli does.

The script reads no node with null data, which rkcli's client library cannot tell from empty data.
"""

import re
import subprocess

import pytest

from kazoo_client import connected
from servers import HERE, JAVA, PATIENCE_S, Ensemble, Product, binary, zookeeper_classpath

SETTINGS = {"extendedTypesEnabled": "true"}
# What zkCli says before the first command.
GREETING = re.compile(r"\A.*?type:None path:null zxid: -1\n(Welcome.*\nJLine.*?\n)?", re.DOTALL)
# The one line that rkcli adds to zkCli's.
PARENT_HINT = "It is its parent, /none, that is missing; create -p makes parents."
VARYING = [
    (r"(?m)^(ctime|mtime) = \w{3} \w{3} \d\d \d\d:\d\d:\d\d \S+ \d{4}$", r"\1 = (a time)"),
    (r"(?m)^ephemeralOwner = 0x[0-9a-f]{2,}$", "ephemeralOwner = (a session)"),
    # A cluster's zxids start with an epoch.
    (r"Zxid = 0x[0-9a-f]+?0{5,7}([1-9a-f][0-9a-f]?)\n", r"Zxid = 0x\1\n"),
]


def zkcli(ensemble):
    main = "org.apache.zookeeper.ZooKeeperMain"
    server = ["-server", ensemble.connect_string, "-waitforconnection"]
    return [*JAVA, "-cp", zookeeper_classpath(), main, *server]


def rkcli(ensemble):
    return [binary("rkcli"), "-server", ensemble.connect_string]


def transcript(shell, ensemble):
    """The lines that the script prints on standard output, and those on standard error."""
    script = (HERE / "shell-script.txt").read_text()
    with ensemble:
        done = subprocess.run(
            shell(ensemble), input=script, capture_output=True, text=True, timeout=PATIENCE_S
        )
    output = GREETING.sub("", done.stdout)
    for pattern, replacement in VARYING:
        output = re.sub(pattern, replacement, output)
    errors = done.stderr.splitlines()
    if shell is rkcli:
        errors.remove(PARENT_HINT)
    return output.splitlines(), errors


@pytest.fixture(scope="module")
def reference():
    output, errors = transcript(zkcli, Ensemble(1, Product.ZOOKEEPER, SETTINGS))
    assert output[-1] == "[private, zookeeper]", "the script did not run to its end"
    return output, errors


@pytest.mark.parametrize("shell", [zkcli, rkcli])
def test_script(shell, size, reference):
    output, errors = transcript(shell, Ensemble(size, settings=SETTINGS))
    assert output == reference[0]
    assert errors == reference[1]


def test_rkcli_on_zookeeper(reference):
    assert transcript(rkcli, Ensemble(1, Product.ZOOKEEPER, SETTINGS)) == reference


@pytest.mark.parametrize("shell", [zkcli, rkcli])
def test_watch_fires_while_the_shell_waits(shell, ensemble):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        connected(ensemble.connect_string) as other,
        subprocess.Popen(shell(ensemble), **pipes) as process,
    ):
        print("create /a watched\nget -w /a", file=process.stdin)
        assert "watched\n" in process.stdout
        other.set("/a", b"changed")
        event = "WatchedEvent state:SyncConnected type:NodeDataChanged path:/a"
        assert any(line.startswith(event) for line in process.stdout)
