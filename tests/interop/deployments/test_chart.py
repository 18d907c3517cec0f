"""The Helm chart, under Kubernetes' own admission checks and StatefulSet controller."""

import json
import socket
import ssl

import pytest

from certificates import Authority
from deployments.containers import DEPLOY, Options
from deployments.kubernetes import ControlPlane
from deployments.node import DOMAIN, Node

NAME = "zk-ringkeeper"
# Only as much of the Prometheus operator's definition as lets the API server take the kind.
SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


class Release:
    def __init__(self, engine, plane):
        self.plane, self.node = plane, Node(engine, plane)

    def wait_for(self, condition, what):
        self.plane.daemons.wait_for(lambda: self.node.reconcile() or condition(), what)

    def upgrade(self, *settings):
        flags = [f"--set={each}" for each in settings]
        self.plane.helm(
            "upgrade", "--install", "--reuse-values", "zk", DEPLOY / "helm/ringkeeper", *flags
        )

    def roll_out(self, *settings):
        def is_rolled_out():
            found = self.plane.get(f"statefulset/{NAME}")
            counts = {
                found["status"].get(key) for key in ("replicas", "readyReplicas", "updatedReplicas")
            }
            is_current = (
                found["status"].get("observedGeneration") == found["metadata"]["generation"]
            )
            return is_current and counts == {found["spec"]["replicas"]}

        self.upgrade(*settings)
        self.wait_for(is_rolled_out, f"the rollout of {settings}")

    def first(self):
        return self.node.pods[f"{NAME}-0"].container

    def resize(self, replicas):
        """`rkcli status` succeeds only once every member votes."""

        def has_them_all():
            done = self.first().shell("rkcli --json status")
            return done.returncode == 0 and len(json.loads(done.stdout)["members"]) == replicas

        self.roll_out(f"replicas={replicas}")
        self.wait_for(has_them_all, f"{replicas} voters")


@pytest.fixture
def release(engine):
    plane = ControlPlane(engine.volume("control-plane"))
    try:
        plane.wait_until_ready()
        yield Release(engine, plane)
    finally:
        plane.daemons.kill_all()


def test_it_resizes_by_replicas_alone_and_a_lock_is_kept(engine, release):
    release.resize(1)
    servers = ",".join(f"{NAME}-{number}.{NAME}-members.{DOMAIN}" for number in range(3))
    command = [
        "rkcli",
        "-server",
        servers,
        "lock",
        "/lock",
        "--session-timeout",
        "40s",
        "--",
        "sleep",
        "900",
    ]
    holder = engine.start(Options("holder", command, user=(1000, 1000)))
    release.wait_for(
        lambda: "holding" in release.first().shell("rkcli locks /lock").stdout, "the lock"
    )
    held = release.first().output("rkcli ls /lock")

    release.resize(3)
    release.resize(5)
    with pytest.raises(RuntimeError, match="keep at least 3"):
        release.upgrade("replicas=2")
    release.upgrade("replicas=3")
    release.wait_for(lambda: len(release.node.pods) == 3, "two pods to go")
    with pytest.raises(RuntimeError, match="still restarting"):
        release.upgrade("replicas=2")
    release.resize(3)
    assert release.plane.get(f"pdb/{NAME}")["status"]["desiredHealthy"] == 2
    # The fourth comes back with the volume that it had as a member.
    release.resize(4)
    assert holder.is_running()
    assert release.first().output("rkcli ls /lock") == held
    assert all(pod.passes("livenessProbe") for pod in release.node.pods.values())


def test_tls_a_service_monitor_and_backups(engine, release):
    plane, authority = release.plane, Authority(engine.directory)
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        plane.kubectl("run", "lax", "--image=ringkeeper")
    own = authority.issue("member", hosts=[f"*.{NAME}-members.{DOMAIN}", NAME])
    files = {
        "tls.crt": own.with_suffix(".crt"),
        "tls.key": own.with_suffix(".key"),
        "ca.crt": authority.certificate,
    }
    plane.kubectl(
        "create",
        "secret",
        "generic",
        "tls",
        *(f"--from-file={key}={it}" for key, it in files.items()),
    )
    plane.kubectl("create", "secret", "generic", "super", "--from-literal=password=a $(b) 'c'")
    plane.kubectl("apply", "--filename=-", text=SERVICE_MONITOR)
    plane.kubectl("wait", "--for=condition=Established", "--all", "crd")
    release.roll_out(
        "tls.clients.secretName=tls,tls.members.secretName=tls",
        "superUser.secretName=super,backup.enabled=true,backup.keep=1,serviceMonitor.enabled=true",
        "config.snapCount=2000000",
    )

    context = ssl.create_default_context(cafile=authority.certificate)
    context.load_cert_chain(authority.issue("client"))
    plain = socket.create_connection((release.first().address, 2281))
    with context.wrap_socket(plain, server_hostname=NAME) as connection:
        connection.sendall(b"ruok")
        assert connection.recv(4) == b"imok"

    monitor, members = plane.get(f"servicemonitor/{NAME}")["spec"], plane.get(f"svc/{NAME}-members")
    assert monitor["selector"]["matchLabels"].items() <= members["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in {port["name"] for port in members["spec"]["ports"]}

    backups = engine.volume(f"{NAME}-backup")
    older = backups / "20260101T000000.backup"
    older.touch()
    plane.kubectl("create", "job", "now", f"--from=cronjob/{NAME}-backup")
    release.wait_for(lambda: not older.exists(), "a backup to replace the older one")
    (backup,) = backups.iterdir()
    verify = Options(
        "verify",
        ["rkcli", "--json", "verify", f"/backups/{backup.name}"],
        volumes={"/backups": backups},
    )
    checker = engine.start(verify)
    release.wait_for(lambda: not checker.is_running(), "the check")
    assert json.loads(checker.log().splitlines()[-1])["nodes"] == 4
