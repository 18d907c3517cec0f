"""Takes each step on the server under test and on ZooKeeper, and stops at the first difference."""

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping

from differential.clients import TIMEOUT_MS, Clients, Outcome, Step
from servers import Ensemble, Product

SETTINGS = {"maxSessionTimeout": str(TIMEOUT_MS), "extendedTypesEnabled": "true"}
# The reaper runs on its own clock, so it must not run at all.
PROPERTIES = {"znode.container.checkIntervalMs": "3600000"}


class Comparison:
    def __init__(self, subject: Clients, reference: Clients) -> None:
        self._subject = subject
        self.reference = reference
        self._history: collections.deque[Step] = collections.deque(maxlen=30)

    def take(self, step: Step) -> Outcome:
        self._history.append(step)
        expected = self.reference.take(step)
        try:
            actual = self._subject.take(step)
        except Exception as error:
            raise AssertionError(self._report(expected, {})) from error
        if actual != expected:
            raise AssertionError(self._report(expected, actual))
        return expected

    def _report(self, expected: Outcome, actual: Outcome) -> str:
        lines = ["the servers differ at the last of these steps:", *self._history]
        for client in expected | actual:
            pairs = itertools.zip_longest(expected.get(client, []), actual.get(client, []))
            if pair := next((pair for pair in pairs if pair[0] != pair[1]), None):
                lines.append(f"client {client} got from ZooKeeper:  {pair[0]}")
                lines.append(f"client {client} got from Ringkeeper: {pair[1]}")
        shortened = (re.sub(r"(\w{20})\w{20,}", r"\1...", str(line)) for line in lines)
        return "\n".join(line[:2000] for line in shortened)


@contextlib.contextmanager
def compare(size: int, settings: Mapping[str, str] = {}) -> Iterator[Comparison]:
    """Starts empty servers. A cluster is held to the answers of a standalone ZooKeeper."""
    settings = {**SETTINGS, **settings}
    with (
        Ensemble(1, Product.ZOOKEEPER, settings, PROPERTIES) as zookeeper,
        Ensemble(size, settings=settings, properties=PROPERTIES) as ensemble,
        contextlib.closing(Clients(zookeeper)) as reference,
        contextlib.closing(Clients(ensemble)) as subject,
    ):
        yield Comparison(subject, reference)
