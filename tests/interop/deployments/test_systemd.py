"""The package and its unit, on machines whose first process is systemd."""

from deployments.containers import ENTRY_CAPABILITIES, WORK, Options
from servers import wait_until

CONFIG = "/etc/ringkeeper/zoo.cfg"


def machine(engine, name):
    options = Options(
        name,
        ["/lib/systemd/systemd", "--unit=basic.target"],
        {"container": "runc"},
        read_only_volumes={"/ringkeeper.deb": WORK / "ringkeeper.deb"},
        capabilities=[*ENTRY_CAPABILITIES, "KILL", "MKNOD", "SETPCAP", "SYS_ADMIN", "SYS_CHROOT"],
        root=WORK / "systemd",
        is_machine=True,
    )
    booted = engine.start(options)
    wait_until(lambda: booted.shell("systemctl is-active basic.target").returncode == 0, "a boot")
    booted.output("dpkg --install /ringkeeper.deb")
    return booted


def test_a_start_reports_readiness_and_failure(engine):
    host = machine(engine, "zk")
    host.output("systemctl enable --now ringkeeper && rkcli create /kept value")
    host.output("systemctl kill --signal KILL ringkeeper")
    wait_until(lambda: host.shell("rkcli get /kept").stdout == "value\n", "systemd to restart it")

    host.output(f"echo tickTime=soon >>{CONFIG}")
    assert host.shell("systemctl restart ringkeeper").returncode != 0
    assert host.shell("systemctl is-active ringkeeper").stdout == "failed\n"
    assert "tickTime" in host.output("journalctl --sync && journalctl --unit ringkeeper")
    host.output(f"sed -i /soon/d {CONFIG} && systemctl restart ringkeeper")
    host.output("dpkg --remove ringkeeper")
    assert host.shell("systemctl is-active ringkeeper").stdout == "inactive\n"


def test_an_ensemble_starts_and_rolls_one_host_at_a_time(engine):
    hosts = [machine(engine, f"zk{number}") for number in (1, 2, 3)]
    lines = " ".join(f"server.{number}=zk{number}:2888:3888" for number in (1, 2, 3))
    for number, host in enumerate(hosts, 1):
        host.output(f"printf '%s\\n' {lines} >>{CONFIG}; echo {number} >/var/lib/ringkeeper/myid")
    for command in ("start", "stop", "start"):
        for host in hosts:
            host.output(f"systemctl {command} ringkeeper")
    for host in hosts:
        assert "Mode: " in host.output(
            "systemctl restart ringkeeper && /usr/share/ringkeeper/bin/zkServer.sh status"
        )

    # The others run but will not have it, which must stop a roll.
    hosts[0].output(f"sed -i -E 's/zk([123]):2888/zk\\1:2889/; s/zk([23]):/typo\\1:/' {CONFIG}")
    override = "/etc/systemd/system/ringkeeper.service.d"
    hosts[0].output(f"mkdir {override}; printf '[Service]\\nTimeoutStartSec=6' >{override}/a.conf")
    assert hosts[0].shell("systemctl daemon-reload; systemctl restart ringkeeper").returncode != 0
