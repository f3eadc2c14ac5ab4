"""Creating topics with as many of their configs as the cluster allows.

Hosted clusters refuse some configs, each service in its own words: Confluent Cloud wants segments
of 50 MiB or more, and MSK Serverless lets only a few keys be set at all. So no error is parsed.
The cluster is asked to validate one set of configs after another, from the best to the barest, and
the first that it accepts is used, unless a default that then applies would put counts at risk.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

from kafka import KafkaAdminClient, errors

from consumer.kafka.port import RefusedError
from consumer.topics import TopicSpec, holds_largest_record

log = logging.getLogger(__name__)

# The configs that may be left to the cluster, the most wanted first, and which defaults will do.
_WILL_DO: dict[str, Callable[[str], bool]] = {
    "min.insync.replicas": lambda default: int(default) >= 2,
    "unclean.leader.election.enable": lambda default: default == "false",
    "max.message.bytes": holds_largest_record,
    "segment.bytes": lambda default: True,
}
_SECOND_BEST = {"segment.bytes": [str(50 << 20)]}
_NOT_ALLOWED = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


def create_topics(admin: KafkaAdminClient, specs: Mapping[str, TopicSpec], copies: int) -> None:
    """Creates none unless all are allowed. One that someone else creates meanwhile is left."""
    # With one replica in sync, acks=all would promise nothing.
    in_sync = {"min.insync.replicas": "2"} if copies >= 3 else {}
    requests = {}
    for name, spec in specs.items():
        shape = {"num_partitions": spec.partitions, "replication_factor": copies}
        configs = _allowed_configs(admin, name, shape, {**spec.configs, **in_sync})
        requests[name] = {**shape, "configs": configs}
    for answer in admin.create_topics(requests, raise_errors=False)["topics"]:
        _raise_error(answer)
    admin.wait_for_topics(specs)


def _allowed_configs(
    admin: KafkaAdminClient, name: str, shape: Mapping[str, int], wanted: dict[str, str]
) -> dict[str, str]:
    for configs in _best_first(wanted):
        request = {name: {**shape, "configs": configs}}
        [answer] = admin.create_topics(request, validate_only=True, raise_errors=False)["topics"]
        if errors.for_code(answer["error_code"]) not in _NOT_ALLOWED:
            break
    _raise_error(answer)

    resulting = answer.get("configs") or {}  # shown only to those who may describe configs
    for key in sorted(resulting.keys() & wanted.keys() - configs.keys()):
        if not _WILL_DO[key](default := resulting[key]["value"]):
            raise RefusedError(
                f"the cluster does not allow {key}={wanted[key]} on {name}, and its default of "
                f"{default} could lose records; have the topics created as `ucb topics` lists them"
            )
    if refused := [f"{key}={value}" for key, value in wanted.items() if configs.get(key) != value]:
        log.info("%s will do without %s, which the cluster refuses", name, ", ".join(refused))
    return configs


def _best_first(wanted: dict[str, str]) -> Iterator[dict[str, str]]:
    keys = [key for key in _WILL_DO if key in wanted]
    for values in product(*([wanted[key], *_SECOND_BEST.get(key, ()), None] for key in keys)):
        chosen = wanted | dict(zip(keys, values, strict=True))
        yield {key: value for key, value in chosen.items() if value is not None}


def _raise_error(answer: Mapping[str, Any]) -> None:
    error = errors.for_code(answer["error_code"])
    if error not in (errors.NoError, errors.TopicAlreadyExistsError):
        raise error(f"creating {answer['name']}: {answer['error_message']}")
