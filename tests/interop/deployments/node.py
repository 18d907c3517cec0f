"""Does a kubelet's part, since a real one would change the machine's sysctls.

It runs each pod under runc, answers for its probes, and keeps the names of pods and Services.
"""

import base64
import contextlib
import dataclasses
import http.client
import json
import os
from pathlib import Path
from typing import Any

from deployments.containers import Container, Engine, Options
from deployments.kubernetes import NAMESPACE, ControlPlane

DOMAIN = f"{NAMESPACE}.svc.cluster.local"


@dataclasses.dataclass
class Pod:
    manifest: Any
    container: Container
    is_ready: bool | None = None

    def passes(self, probe: str) -> bool:
        (specification,) = self.manifest["spec"]["containers"]
        request = specification[probe]["httpGet"]
        ports = {each["name"]: each["containerPort"] for each in specification["ports"]}
        link = http.client.HTTPConnection(self.container.address, ports[request["port"]], 2)
        with contextlib.closing(link), contextlib.suppress(OSError):
            link.request("GET", request["path"])
            return link.getresponse().status == 200
        return False


class Node:
    def __init__(self, engine: Engine, plane: ControlPlane) -> None:
        self._engine, self._plane = engine, plane
        self.pods: dict[str, Pod] = {}

    def reconcile(self) -> None:
        wanted = {it["metadata"]["name"]: it for it in self._plane.get("pods")["items"]}
        for name, pod in list(self.pods.items()):
            if name not in wanted or _uid(wanted[name]) != _uid(pod.manifest):
                self.pods.pop(name).container.stop()
        for name in wanted.keys() - self.pods.keys():
            self.pods[name] = Pod(wanted[name], self._start(wanted[name]))
        for name, pod in self.pods.items():
            if pod.manifest["spec"]["restartPolicy"] == "Always":
                assert pod.container.is_running(), f"{name} ended by itself"
                self._report(name, pod)
        self._name_services()

    def _report(self, name: str, pod: Pod) -> None:
        is_ready = pod.passes("startupProbe") and pod.passes("readinessProbe")
        if is_ready != pod.is_ready:
            ready = {"type": "Ready", "status": str(is_ready)}
            # The uid keeps this from a successor of the same name.
            patch = {
                "metadata": {"uid": _uid(pod.manifest)},
                "status": {"phase": "Running", "conditions": [ready]},
            }
            with contextlib.suppress(RuntimeError):
                self._plane.kubectl(
                    "patch", "pod", name, "--subresource=status", "-p", json.dumps(patch)
                )
                pod.is_ready = is_ready

    def _name_services(self) -> None:
        for service in self._plane.get("services")["items"]:
            name, specification = service["metadata"]["name"], service["spec"]
            chosen = {
                host: pod.container.address
                for host, pod in self.pods.items()
                if specification["selector"].items() <= pod.manifest["metadata"]["labels"].items()
                and (pod.is_ready or specification.get("publishNotReadyAddresses"))
            }
            self._engine.name(name, list(chosen.values()))
            for host, address in chosen.items():
                if self.pods[host].manifest["spec"]["subdomain"] == name:
                    self._engine.name(f"{host}.{name}.{DOMAIN}", [address])

    def _secret(self, name: str) -> dict[str, str]:
        data = self._plane.get(f"secret/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _provide(self, volume: Any, manifest: Any) -> Path:
        if claim := volume.get("persistentVolumeClaim"):
            path = self._engine.volume(claim["claimName"])
            os.chown(path, 0, manifest["spec"]["securityContext"]["fsGroup"])
            path.chmod(0o2770)
            return path
        if secret := volume.get("secret"):
            files = self._secret(secret["secretName"])
        else:
            files = self._plane.get(f"configmap/{volume['configMap']['name']}")["data"]
        path = self._engine.volume(f"{_uid(manifest)}-{volume['name']}")
        for name, text in files.items():
            (path / name).write_text(text)
        return path

    def _start(self, manifest: Any) -> Container:
        pod = manifest["spec"]
        (container,) = pod["containers"]
        paths = {each["name"]: self._provide(each, manifest) for each in pod["volumes"]}
        mounts: tuple[dict[str, Path], dict[str, Path]] = ({}, {})
        for mount in container["volumeMounts"]:
            mounts[mount.get("readOnly", False)][mount["mountPath"]] = paths[mount["name"]]
        references = {
            it["name"]: it["valueFrom"]["secretKeyRef"] for it in container.get("env", [])
        }
        options = Options(
            manifest["metadata"]["name"],
            container["command"],
            {name: self._secret(it["name"])[it["key"]] for name, it in references.items()},
            *mounts,
            user=(pod["securityContext"]["runAsUser"], pod["securityContext"]["runAsGroup"]),
            is_read_only=container["securityContext"]["readOnlyRootFilesystem"],
        )
        return self._engine.start(options)


def _uid(manifest: Any) -> str:
    return str(manifest["metadata"]["uid"])
