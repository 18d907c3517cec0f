"""Containers under runc, each with its own address on a bridge that leads nowhere else."""

import dataclasses
import itertools
import json
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from servers import PATIENCE_S, TARGET, wait_until

WORK = TARGET / "deployments"
DEPLOY = TARGET.parent / "deploy"
SUBNET = "192.0.2"
# Of those that Docker grants, the ones that the entry point uses.
ENTRY_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID")


def run(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def image() -> Any:
    """The settings that the Dockerfile gave."""
    return json.loads((WORK / "image.json").read_text())["Docker"]["config"]


@dataclasses.dataclass
class Options:
    """What `docker run` would be told. Capabilities lack their CAP_."""

    name: str
    command: Sequence[str] = ()
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    volumes: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    read_only_volumes: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    user: tuple[int, int] = (0, 0)
    is_read_only: bool = False
    capabilities: Sequence[str] = ENTRY_CAPABILITIES
    root: Path = WORK / "image"
    # For systemd, which needs a cgroup of its own to manage.
    is_machine: bool = False


def _mount(kind: str, destination: str, *options: str, source: Path | None = None) -> Any:
    return {
        "type": kind,
        "destination": destination,
        "source": str(source or kind),
        "options": options,
    }


def _specification(options: Options, hosts: Path) -> Any:
    settings = image() if not options.is_machine else {"Env": ["PATH=/usr/sbin:/usr/bin"]}
    variables = dict(each.split("=", 1) for each in settings["Env"]) | dict(options.environment)
    held = [f"CAP_{name}" for name in options.capabilities if options.user[0] == 0]
    read_only = {"/etc/hosts": hosts, **options.read_only_volumes}
    mounts = [
        _mount("proc", "/proc"),
        _mount("tmpfs", "/dev", "mode=755"),
        _mount("sysfs", "/sys", "ro"),
        *(_mount("bind", at, "rbind", source=it) for at, it in options.volumes.items()),
        *(_mount("bind", at, "rbind", "ro", source=it) for at, it in read_only.items()),
    ]
    if options.is_machine:
        mounts += [_mount("tmpfs", "/run", "mode=755"), _mount("cgroup", "/sys/fs/cgroup", "rw")]
    kinds = ("pid", "ipc", "uts", "mount", "cgroup", "network")
    # io_uring is refused, as by the default profile of every container engine.
    refused = {"names": ["io_uring_setup"], "action": "SCMP_ACT_ERRNO"}
    return {
        "ociVersion": "1.0.2",
        "hostname": options.name,
        "root": {"path": "root", "readonly": options.is_read_only},
        "process": {
            "args": options.command or [*settings["Entrypoint"], *settings["Cmd"]],
            "env": [f"{key}={value}" for key, value in variables.items()],
            "cwd": settings.get("WorkingDir", "/"),
            "user": {"uid": options.user[0], "gid": options.user[1]},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), held),
            "noNewPrivileges": True,
        },
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": kind} for kind in kinds],
            "seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [refused]},
        },
    }


class Container:
    """One run, with a throwaway layer over its root."""

    def __init__(self, options: Options, bundle: Path, number: int, hosts: Path) -> None:
        self.address = f"{SUBNET}.{number}"
        self._id, self._bundle = f"ringkeeper-test-{number}", bundle
        self._runc: list[str | Path] = ["runc", "--root", bundle / "state"]
        root, upper, work = (bundle / name for name in ("root", "upper", "work"))
        for directory in (root, upper, work):
            directory.mkdir(parents=True)
        layers = f"lowerdir={options.root.resolve()},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "layer", root)
        (bundle / "config.json").write_text(json.dumps(_specification(options, hosts)))
        with (bundle / "log").open("wb") as log:
            create = [*self._runc, "create", "--bundle", bundle, self._id]
            created = subprocess.call(create, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if created != 0:
            raise RuntimeError(self.log())
        self.pid: int = self._state()["pid"]
        inside = ("name", "eth0", "netns", str(self.pid))
        run(
            "ip",
            "link",
            "add",
            f"v{number}",
            "up",
            "master",
            "hub",
            "type",
            "veth",
            "peer",
            *inside,
        )
        steps = f"address add {self.address}/24 dev eth0\nlink set eth0 up\n"
        run("nsenter", "--net", "--target", str(self.pid), "ip", "-batch", "-", text=steps)
        run(*self._runc, "start", self._id)

    def _state(self) -> Any:
        return json.loads(run(*self._runc, "state", self._id))

    def is_running(self) -> bool:
        return bool(self._state()["status"] == "running")

    def log(self) -> str:
        return (self._bundle / "log").read_text(errors="replace")

    def shell(self, script: str) -> subprocess.CompletedProcess[str]:
        """As `docker exec` or a probe does it, past the entry point."""
        command = [*self._runc, "exec", self._id, "bash", "-c", script]
        return subprocess.run(
            command, input="", capture_output=True, text=True, timeout=2 * PATIENCE_S, check=False
        )

    def output(self, script: str) -> str:
        done = self.shell(script)
        if done.returncode != 0:
            raise RuntimeError(
                f"{script} exited with {done.returncode}: {done.stdout}{done.stderr}"
            )
        return done.stdout

    def terminate(self) -> None:
        subprocess.run([*self._runc, "kill", self._id], capture_output=True, check=False)

    def stop(self) -> None:
        self.terminate()
        wait_until(lambda: not self.is_running(), f"{self._id} to stop")

    def destroy(self) -> None:
        run(*self._runc, "delete", "--force", self._id)
        run("umount", self._bundle / "root")


class Engine:
    """The bridge, the containers on it, and the host names that they know."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._hosts = directory / "hosts"
        self._names: dict[str, Sequence[str]] = {"localhost": ["127.0.0.1"]}
        self._numbers = itertools.count(2)
        self._containers: list[tuple[str, Container]] = []
        self._hosts.write_text("")
        steps = f"link set lo up\nlink add hub up type bridge\naddress add {SUBNET}.1/24 dev hub\n"
        run("ip", "-batch", "-", text=steps)

    def name(self, host: str, addresses: Sequence[str]) -> None:
        self._names[host] = addresses
        lines = "".join(f"{it} {name}\n" for name, each in self._names.items() for it in each)
        # In place, since it is mounted, and in one write that leaves nothing of a longer text.
        with self._hosts.open("r+") as file:
            file.write(lines.ljust(self._hosts.stat().st_size, "\n"))

    def start(self, options: Options) -> Container:
        """Each start gets a new address, which its name then leads to."""
        number = next(self._numbers)
        self.name(options.name, [f"{SUBNET}.{number}"])
        container = Container(options, self.directory / f"bundle-{number}", number, self._hosts)
        self._containers.append((options.name, container))
        return container

    def volume(self, name: str, like: str | None = None) -> Path:
        """Owned by root, or as Docker makes a volume for the image's directory `like`."""
        path = self.directory / "volumes" / name
        if not path.exists():
            path.mkdir(parents=True)
            if like:
                shutil.copymode(f"{WORK}/image{like}", path)
        return path

    def destroy(self) -> None:
        for name, container in self._containers:
            # pytest shows this only for a test that failed.
            print(f"--- log of {name} at {container.address}\n{container.log()[-3000:]}")
            container.destroy()
        run("ip", "link", "delete", "hub")
