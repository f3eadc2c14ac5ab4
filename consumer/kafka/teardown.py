"""Deleting what workers keep in Kafka."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from kafka import KafkaAdminClient, errors

from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.errors import translated
from consumer.kafka.port import RefusedError, UnavailableError

TIMEOUT_S = 30


def tear_down(
    servers: Sequence[str],
    kafka: Mapping[str, Any],
    groups: Collection[str],
    topics: Collection[str],
) -> list[str]:
    """Returns the topics that there were to delete."""
    with translated(), closing(KafkaCluster(servers, kafka)) as cluster:
        admin = cluster.admin
        # Offsets go first: left without their journal, they would hide the input that they cover.
        _until(lambda: _delete_groups(admin, groups), "the groups' coordinator")
        deleted = []
        for topic in topics:
            with suppress(errors.UnknownTopicOrPartitionError):
                admin.delete_topics([topic])
                deleted.append(topic)
        _until(lambda: set(topics).isdisjoint(admin.list_topics()), "the topics to go")
    return deleted


def _delete_groups(admin: KafkaAdminClient, groups: Collection[str]) -> bool:
    for group, description in admin.describe_groups(list(groups)).items():
        if description["members"]:
            raise _in_use(group)
    outcomes = admin.delete_groups(list(groups))
    for group, outcome in outcomes.items():
        if outcome == errors.NonEmptyGroupError.__name__:
            raise _in_use(group)
        if outcome not in ("OK", errors.GroupIdNotFoundError.__name__):
            raise getattr(errors, outcome)(group)
    return True


def _in_use(group: str) -> RefusedError:
    return RefusedError(
        f"group {group} has members; stop the workers first (one that was killed leaves when its "
        "session times out)"
    )


def _until(done: Callable[[], bool], awaited: str) -> None:
    deadline_s = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline_s:
        with suppress(errors.RetriableError):
            if done():
                return
        time.sleep(0.1)
    raise UnavailableError(f"gave up waiting for {awaited}; try again")
