"""Ringkeeper and ZooKeeper must give the same replies, Stats and events for the same requests."""

import itertools
import os

import pytest

from differential.clients import Send
from differential.comparison import compare
from differential.replies import Event, Reply
from differential.wire import Op
from differential.workload import Workload

SEEDS = [int(seed) for seed in os.environ.get("INTEROP_SEEDS", "1 2").split()]
STEPS = int(os.environ.get("INTEROP_STEPS", "4000"))


def run_workload(comparison, seed, steps):
    """Returns the opcodes that succeeded, the error codes and the kinds of event."""
    workload = Workload(seed, comparison.reference)
    succeeded, errors, events = set(), set(), set()
    for step in itertools.islice(workload.steps(), steps):
        outcome = comparison.take(step)
        workload.observe(outcome)
        for messages in outcome.values():
            events.update(each.kind for each in messages if isinstance(each, Event))
        if isinstance(step, Send):
            replies = [each for each in outcome[step.client] if isinstance(each, Reply)]
            errors.update(reply.error for reply in replies)
            pairs = zip(step.requests, replies, strict=True)
            succeeded.update(request[0] for request, reply in pairs if reply.error == 0)
    return succeeded, errors, events


@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations(size, seed):
    with compare(size) as comparison:
        succeeded, errors, events = run_workload(comparison, seed, STEPS)
    # Agreement means little unless the run went everywhere.
    assert succeeded == set(Op) - {Op.ERROR, Op.CHECK, Op.RECONFIG}
    assert errors >= {-5, -6, -8, -101, -102, -103, -108, -110, -111, -114, -121}
    assert events == {1, 2, 3, 4}


@pytest.mark.parametrize("setting", ["skipACL=yes", "extendedTypesEnabled=false"])
def test_random_operations_under_a_setting(setting):
    with compare(1, dict([setting.split("=")])) as comparison:
        succeeded, _, _ = run_workload(comparison, SEEDS[0], STEPS // 2)
    assert {Op.CREATE, Op.MULTI, Op.SET_ACL} <= succeeded
