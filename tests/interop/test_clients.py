"""Runs the tests that are written in Java, Go and C, each program against fresh servers."""

import os
import subprocess

import pytest

from contenders import BUILT, java_classpath
from servers import HERE, JAVA, binary


def run_program(command, ensemble):
    """Runs a test program, which can ask on its standard output for servers to be killed."""
    faults = {"@crash": ensemble.crash, "@crash-leader": ensemble.crash_leader}
    environment = {**os.environ, "SERVERS": ensemble.connect_string, "RKCLI": binary("rkcli")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=environment, **pipes) as program:
        try:
            for line in program.stdout:
                print(line, end="")
                if fault := faults.get(line.strip()):
                    fault()
                    print("done", file=program.stdin)
            assert program.wait() == 0
        finally:
            program.kill()


@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.glob("java/src/*Test.java")))
def test_java(name, ensemble):
    junit = ["org.junit.platform.console.ConsoleLauncher", "execute", "--fail-if-no-tests"]
    options = ["--disable-banner", "--disable-ansi-colors", "--select-class", name]
    run_program([*JAVA, "-cp", java_classpath(), *junit, *options], ensemble)


def test_go(ensemble):
    run_program([BUILT / "go-client", "-test.v"], ensemble)


def test_c(ensemble):
    run_program([BUILT / "c-client"], ensemble)
