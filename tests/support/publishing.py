"""A decisions topic that a test writes by hand, in place of a worker."""

import time

import msgspec

from tests.support.producing import Writer, create_topics
from tests.support.watched import arm, decision


def serving(experiment, only, **fields):
    """A decision over the arms a, b and c that gives all of its weight to one."""
    arms = [arm(name, weight=float(name == only)) for name in "abc"]
    return decision(experiment, arms, **{"best_arm": only} | fields)


class Publisher:
    def __init__(self, address, name):
        self.address, self.topic = address, f"{name}.decisions"

    def create(self):
        create_topics(self.address, {self.topic: 1})
        return self

    def publish(self, *decisions, encode=msgspec.msgpack.encode):
        with Writer(self.address, encode) as writer:
            for one in decisions:
                writer.send(self.topic, one, key=getattr(one, "experiment", "junk"))

    def delete(self, experiment, version, epoch="e1"):
        with Writer(self.address) as writer:
            headers = {"epoch": epoch, "version": str(version)}
            writer.producer.produce(self.topic, None, experiment, headers=headers)


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s in vain"
        time.sleep(0.02)
    return result
