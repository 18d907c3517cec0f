"""The image, used as the zookeeper image is."""

import re
import shlex
from pathlib import Path

from deployments.containers import Options, image
from servers import wait_until

SERVERS = " ".join(f"server.{number}=zoo{number}:2888:3888;2181" for number in (1, 2, 3))


def healthy(container):
    check = shlex.join(image()["Healthcheck"]["Test"][1:])
    wait_until(lambda: container.shell(check).returncode == 0, "the health check to pass")
    return container


def test_it_takes_over_volumes_that_root_owns_and_has_the_probes_commands(engine):
    volumes = {"/data": engine.volume("data"), "/datalog": engine.volume("log")}
    options = Options(
        "zoo", environment={"ZOO_4LW_COMMANDS_WHITELIST": "srvr, ruok"}, volumes=volumes
    )
    server = healthy(engine.start(options))
    assert re.search(r"^Uid:\s+1000\s", Path(f"/proc/{server.pid}/status").read_text(), re.M)
    assert server.output("echo ruok | nc -w 2 localhost 2181") == "imok"
    assert '"ruok"' in server.output("wget -qO- localhost:8080/commands/ruok")
    assert "Mode: standalone" in server.output("./bin/zkServer.sh status")
    server.output("/apache-zookeeper-3.9.4-bin/bin/zkCli.sh create /kept value")
    server.stop()
    assert "stopped" in server.log()

    healthy(engine.start(options))
    command = [*image()["Entrypoint"], "zkCli.sh", "-server", "zoo", "get", "/kept"]
    client = engine.start(Options("client", command, user=(4321, 0), is_read_only=True))
    wait_until(lambda: not client.is_running(), "the client to end")
    assert "value" in client.log().splitlines()


def test_an_ensemble_runs_as_any_user_on_a_read_only_root(engine):
    def member(number):
        name, environment = f"zoo{number}", {"ZOO_MY_ID": str(number), "ZOO_SERVERS": SERVERS}
        volumes = {at: engine.volume(name + at, like=at) for at in image()["Volumes"]}
        return engine.start(Options(name, (), environment, volumes, {}, (4321, 4321), True))

    members = [healthy(each) for each in [member(number) for number in (1, 2, 3)]]
    members[0].output("zkCli.sh create /kept value")
    members[1].stop()
    assert healthy(member(2)).output("zkCli.sh get /kept").splitlines()[-1] == "value"
    assert members[2].output("rkcli status").count("follower") == 2


def test_a_member_waits_for_its_own_name_and_takes_ipv6_on_the_wildcard(engine):
    environment = {
        "ZOO_SERVERS": "server.1=late:2888:3888;0.0.0.0:2181",
        "ZOO_STANDALONE_ENABLED": "false",
    }
    server = engine.start(Options("zoo", environment=environment))
    wait_until(lambda: "cannot listen on late:2888 yet" in server.log(), "a failed attempt")
    engine.name("late", [server.address])
    assert "Mode: leader" in healthy(server).output("echo srvr | nc ::1 2181")


def test_a_mounted_file_and_an_existing_id_win_over_the_variables(engine):
    data, config = engine.volume("data"), engine.volume("conf") / "zoo.cfg"
    (data / "myid").write_text("7\n")
    lines = "dataDir=/data tickTime=1234 standaloneEnabled=false server.7=zoo:2888:3888;2181"
    config.write_text("\n".join([*lines.split(), "4lw.commands.whitelist=*"]))
    environment = {"ZOO_MY_ID": "1", "ZOO_SERVERS": SERVERS, "ZOO_TICK_TIME": "4000"}
    options = Options("zoo", (), environment, {"/data": data}, {"/conf/zoo.cfg": config})
    server = healthy(engine.start(options))
    assert {"tickTime=1234", "serverId=7"} <= set(server.output("echo conf | nc zoo 2181").split())
    assert "Ignoring ZOO_SERVERS" in server.log()
    assert "Ignoring ZOO_MY_ID=1" in server.log()
