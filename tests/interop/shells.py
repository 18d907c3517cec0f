"""Runs zkCli, and our own programs, to their ends."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from servers import JAVA, PATIENCE_S, binary, zookeeper_classpath


def flags(properties: Mapping[str, object]) -> list[str]:
    return [f"-D{key}={value}" for key, value in properties.items()]


def save(file: Path, properties: Mapping[str, object]) -> Path:
    """As an editor on Windows would."""
    file.write_text("".join(f"{key} = {value} \r\n" for key, value in properties.items()))
    return file


def zkcli(address: str, properties: Mapping[str, object], script: str) -> str:
    main = ["org.apache.zookeeper.ZooKeeperMain", "-server", address, "-waitforconnection"]
    command = [*JAVA, "-cp", zookeeper_classpath(), *flags(properties), *main]
    done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=PATIENCE_S)
    return done.stdout + done.stderr


def run(program: str, *arguments: object) -> tuple[int, str]:
    """The exit status, and all that it printed."""
    command = [binary(program), *map(str, arguments)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_S
    )
    return done.returncode, done.stdout + done.stderr
