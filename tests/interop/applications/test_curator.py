"""The tests that Curator publishes for its recipes, each class in a JVM of its own."""

import os
import re
import subprocess
import zipfile

import pytest

from applications.programs import classpath
from servers import JAVA, TARGET, UNDER_TEST, zookeeper_classpath

LEFT_OUT = {
    # Abstract classes and a queue item.
    "TestEventOrdering",
    "TestInterProcessMutexBase",
    "TestQueueItem",
    # Puts a faulty connection factory inside ZooKeeper's server.
    "TestLeaderSelectorEdges",
}
# Tests pick free ports, release them and come back later, so each class gets a loopback of its
# own. Its servers also end with it, however it ends.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


def published_classes():
    jars = classpath("applications/curator").split(":")
    with zipfile.ZipFile(next(jar for jar in jars if "curator-recipes" in jar)) as jar:
        found = [re.fullmatch(r"(.*/(Test\w+))\.class", name) for name in sorted(jar.namelist())]
    return [
        pytest.param(each[1].replace("/", "."), id=each[2])
        for each in found
        if each and each[2] not in LEFT_OUT
    ]


def run_junit(selectors, directory):
    adapter = str(TARGET / "interop" / "curator-adapter")
    jars = [adapter, zookeeper_classpath(), classpath("java"), classpath("applications/curator")]
    # Every JVM is process 1 of its namespace, so all would want the same file for their counters.
    flags = [f"-Djava.io.tmpdir={directory}", "-ea", "-XX:-UsePerfData"]
    java = [*JAVA, *flags, "-cp", ":".join(jars)]
    junit = ["org.junit.platform.console.ConsoleLauncher", "execute", "--fail-if-no-tests"]
    options = ["--disable-banner", "--disable-ansi-colors", *selectors]
    environment = {**os.environ, "SERVER_COMMAND": "\n".join(UNDER_TEST.command([]))}
    return subprocess.run([*ISOLATED, *java, *junit, *options], env=environment).returncode


@pytest.mark.parametrize("name", published_classes())
def test_curator(name, tmp_path):
    assert run_junit(["--select-class", name], tmp_path) == 0
