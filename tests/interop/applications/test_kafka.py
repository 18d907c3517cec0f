"""Three Kafka brokers in ZooKeeper mode, driven by Kafka's own tools."""

import json

from applications.nodes import owners, read_json
from applications.programs import java, output_of
from servers import HOST

BROKERS = (1, 2, 3)
PARTITIONS = 6


class Kafka:
    def __init__(self, ensemble, client, daemons, free_port):
        self.client = client
        self.daemons = daemons
        addresses = {number: f"{HOST}:{free_port()}" for number in BROKERS}
        self.bootstrap = ("--bootstrap-server", ",".join(addresses.values()))
        self.brokers = {
            number: self.start_broker(number, address, ensemble)
            for number, address in addresses.items()
        }

    def start_broker(self, number, address, ensemble):
        settings = {
            "broker.id": number,
            "listeners": f"PLAINTEXT://{address}",
            "log.dirs": self.daemons.directory / f"broker-{number}",
            "zookeeper.connect": f"{ensemble.connect_string}/kafka",
            "min.insync.replicas": 2,
            "auto.create.topics.enable": "false",
            # The rest only spares a small machine.
            "offsets.topic.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
        }
        file = self.daemons.directory / f"broker-{number}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return self.daemons.start(f"broker-{number}", java("kafka", "kafka.Kafka", str(file)))

    def tool(self, name, *arguments):
        return java("kafka", f"org.apache.kafka.tools.{name}", *self.bootstrap, *arguments)

    def topics(self, *arguments):
        return output_of(self.tool("TopicCommand", *arguments))

    def create_topic(self, name, replicas):
        layout = (f"--partitions={PARTITIONS}", f"--replication-factor={replicas}")
        self.topics("--create", "--topic", name, *layout)

    def start_producer(self, topic):
        """It sends 0, 1, 2 and so on."""
        # Left alone, this tool gives up on whatever was on its way to a broker that dies.
        file = self.daemons.directory / "producer.properties"
        file.write_text("retries=1000\nenable.idempotence=true\n")
        pace = ("--acks=-1", "--throughput=20", "--max-messages=100000")
        options = (f"--topic={topic}", f"--producer.config={file}", *pace)
        return self.daemons.start("producer", self.tool("VerifiableProducer", *options))

    def sessions(self):
        found = owners(self.client, "/kafka/brokers/ids")
        return {int(number): session for number, session in found.items()}

    def controller(self):
        return read_json(self.client, "/kafka/controller").get("brokerid")

    def wait_until_in_sync(self, topic, brokers):
        def in_sync(partition):
            path = f"/kafka/brokers/topics/{topic}/partitions/{partition}/state"
            state = read_json(self.client, path)
            return state and set(state["isr"]) == set(brokers) and state["leader"] in brokers

        what = f"{topic} to be in sync on {brokers}"
        self.daemons.wait_for(lambda: all(map(in_sync, range(PARTITIONS))), what)


def acknowledged(producer):
    """The numbers that Kafka has promised to keep."""
    events = [json.loads(line) for line in producer.lines() if line.startswith("{")]
    assert not [each for each in events if each["name"] == "producer_send_error"]
    return [int(each["value"]) for each in events if each["name"] == "producer_send_success"]


def test_kafka(ensemble, client, daemons, free_port):
    kafka = Kafka(ensemble, client, daemons, free_port)
    daemons.wait_for(lambda: len(kafka.sessions()) == len(BROKERS), "the brokers to register")
    sessions = kafka.sessions()
    kafka.create_topic("orders", replicas=3)
    kafka.wait_until_in_sync("orders", BROKERS)

    producer = kafka.start_producer("orders")

    def wait_for_more_messages():
        wanted = len(acknowledged(producer)) + 100
        daemons.wait_for(lambda: len(acknowledged(producer)) >= wanted, "more messages")

    wait_for_more_messages()
    controller = kafka.controller()
    ensemble.crash_leader()
    wait_for_more_messages()
    # Now every broker has to resume its session and set its watches again.
    ensemble.crash()
    wait_for_more_messages()
    assert kafka.controller() == controller

    # The controller's session has to be expired by a leader that never heard from it.
    kafka.brokers[controller].kill()
    ensemble.crash_leader()
    del sessions[controller]
    daemons.wait_for(lambda: kafka.controller() in sessions, "a new controller")
    kafka.wait_until_in_sync("orders", list(sessions))
    assert kafka.sessions() == sessions
    assert read_json(client, "/kafka/controller_epoch") == 2
    wait_for_more_messages()

    kafka.create_topic("scratch", replicas=2)
    kafka.wait_until_in_sync("scratch", list(sessions))
    kafka.topics("--delete", "--topic=scratch")
    daemons.wait_for(lambda: not client.exists("/kafka/brokers/topics/scratch"), "the deletion")

    kafka.brokers[controller].start()
    kafka.wait_until_in_sync("orders", BROKERS)
    producer.kill()

    promised = set(acknowledged(producer))
    options = ("--topic=orders", "--group=readers", "--from-beginning")
    consumer = daemons.start("consumer", kafka.tool("consumer.ConsoleConsumer", *options))

    def consumed():
        return [int(line) for line in consumer.lines() if line.isdigit()]

    daemons.wait_for(lambda: promised <= set(consumed()), "every acknowledged message")
    numbers = consumed()
    assert len(numbers) == len(set(numbers)), "some messages came twice"
