"""The worker's own topics and groups, and which shard holds an experiment."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

ROUTING = "crc32"
MAX_MESSAGE_BYTES = 1_048_588  # Kafka's default, which the worker asks for on its topics

# The settings without which Kafka would delete what the counts rest on.
KEEP_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
KEEP_NEWEST = {"cleanup.policy": "compact"}

_COMMON = {"unclean.leader.election.enable": "false", "max.message.bytes": str(MAX_MESSAGE_BYTES)}


class TopicSpec(NamedTuple):
    partitions: int
    configs: Mapping[str, str]


def holds_largest_record(max_message_bytes: str) -> bool:
    """The producer sends nothing over 1 MiB, so that round figure will do as well."""
    return int(max_message_bytes) >= 1 << 20


def shard_of(experiment: str, shards: int) -> int:
    return zlib.crc32(experiment.encode()) % shards


@dataclass(frozen=True)
class Layout:
    name: str

    @property
    def journal(self) -> str:
        return f"{self.name}.journal"

    @property
    def snapshots(self) -> str:
        return f"{self.name}.snapshots"

    @property
    def charter(self) -> str:
        return f"{self.name}.charter"

    @property
    def decisions(self) -> str:
        return f"{self.name}.decisions"

    @property
    def dead_letters(self) -> str:
        return f"{self.name}.dead-letters"

    @property
    def ingest_group(self) -> str:
        return f"{self.name}.ingest"

    @property
    def decide_group(self) -> str:
        return f"{self.name}.decide"

    @property
    def topics(self) -> list[str]:
        return list(self.specs(1))

    @property
    def groups(self) -> list[str]:
        return [self.ingest_group, self.decide_group]

    def specs(self, shards: int) -> dict[str, TopicSpec]:
        # Kafka frees and compacts only closed segments, so they are kept small.
        trimmed = _COMMON | KEEP_ALL | {"segment.bytes": str(64 << 20)}
        compacted = _COMMON | KEEP_NEWEST | {"segment.bytes": str(4 << 20)}
        return {
            self.journal: TopicSpec(shards, trimmed),
            self.snapshots: TopicSpec(shards, trimmed),
            self.charter: TopicSpec(1, _COMMON | KEEP_ALL),
            self.decisions: TopicSpec(shards, compacted),
            self.dead_letters: TopicSpec(1, _COMMON | {"cleanup.policy": "delete"}),
        }
