"""Kubernetes' own API server and controllers, on loopback."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

from applications.programs import Daemons
from deployments.containers import run
from servers import HOST, TARGET

BIN = TARGET / "kubernetes" / "bin"
NAMESPACE = "locks"


class ControlPlane:
    """It enforces the restricted Pod Security level in NAMESPACE."""

    def __init__(self, directory: Path) -> None:
        self.daemons = Daemons(directory)
        self._config = directory / "kubeconfig"
        key, tokens, token = directory / "key", directory / "tokens", secrets.token_hex()
        run("openssl", "genrsa", "-out", key)
        tokens.write_text(f"{token},tester,1,system:masters\n")
        cluster = {"server": f"https://{HOST}:6443", "insecure-skip-tls-verify": True}
        context = {"cluster": "test", "user": "test", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))
        self._config.chmod(0o600)
        os.environ["KUBECACHEDIR"] = str(directory / "cache")
        self._start("etcd", "--unsafe-no-fsync")
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://{HOST}:2379 --bind-address={HOST} --advertise-address={HOST}",
            f"--cert-dir=. --token-auth-file={tokens} --endpoint-reconciler-type=none",
            f"--service-account-key-file={key} --service-account-signing-key-file={key}",
            "--service-account-issuer=test --service-cluster-ip-range=198.51.100.0/24",
        )

    def _start(self, program: str, *flags: str) -> None:
        self.daemons.start(program, [str(BIN / program), *" ".join(flags).split()])

    def wait_until_ready(self) -> None:
        self.daemons.wait_for(lambda: self._succeeds("get", "--raw=/readyz"), "the API server")
        controllers = "statefulset,job,serviceaccount,disruption"
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self._config} --controllers={controllers}",
            "--leader-elect=false --secure-port=0",
        )
        self.kubectl("create", "namespace", NAMESPACE)
        level = "pod-security.kubernetes.io/enforce=restricted"
        self.kubectl("label", "namespace", NAMESPACE, level)
        self.daemons.wait_for(lambda: self._succeeds("get", "sa/default"), "the controllers")

    def _succeeds(self, *arguments: str) -> bool:
        command = [str(BIN / "kubectl"), f"--kubeconfig={self._config}", *arguments]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    def kubectl(self, *arguments: str | Path, text: str | None = None) -> str:
        return run(BIN / "kubectl", "--kubeconfig", self._config, *arguments, text=text)

    def get(self, what: str) -> Any:
        return json.loads(self.kubectl("get", what, "--output=json"))

    def helm(self, *arguments: str | Path) -> str:
        return run(BIN / "helm", "--kubeconfig", self._config, *arguments)
