"""The worker's settings: defaults, then a TOML file, then variables."""

import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from consumer.core.experiment import CLICKS, IMPRESSIONS, Config, Rules
from consumer.errors import InputError
from consumer.settings import experiments, fields, kafka, values
from consumer.settings.paths import Fields, Goal, Side
from consumer.settings.serve import SERVE_KEYS, Serve
from consumer.settings.sources import Keys, read_text, read_toml, read_variables, variable_for
from consumer.topics import Layout


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/settings.md explains each of these."""

    bootstrap_servers: tuple[str, ...] = ("localhost:9092",)
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)  # it holds secrets
    schema_registry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    name: str = "ucb"
    impression_topics: tuple[str, ...] = ("impressions",)
    click_topics: tuple[str, ...] = ("clicks",)
    goals: Mapping[str, Goal] = field(default_factory=dict)
    fields: Fields = field(default_factory=Fields)
    default_experiment: str | None = None
    start: Literal["earliest", "latest"] = "earliest"
    replication_factor: int | None = None
    shards: int = 8
    rules: Rules = field(default_factory=Rules)
    snapshot_interval_ms: int = 60_000
    decision_interval_ms: int = 100
    decision_format: Literal["msgpack", "json"] = "msgpack"
    http: tuple[str, int] = ("127.0.0.1", 9464)
    serve: Serve = field(default_factory=Serve)

    @property
    def sides(self) -> tuple[str, ...]:
        """The kinds of event, in the order by which rows number them."""
        return IMPRESSIONS, CLICKS, *sorted(self.goals)

    @property
    def segment_by(self) -> tuple[str, ...]:
        """The attributes that are read from impressions."""
        return self.rules.defaults.segment_by

    @property
    def input_topics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(topic for side in self.sides for topic in self.topics_of(side)))

    def topics_of(self, side: str) -> tuple[str, ...]:
        if side in self.goals:
            return self.goals[side].topics
        return {IMPRESSIONS: self.impression_topics, CLICKS: self.click_topics}[side]

    def fields_of(self, side: str) -> Side:
        if side in self.goals:
            return self.goals[side].fields
        return {IMPRESSIONS: self.fields.impressions, CLICKS: self.fields.clicks}[side]

    def sides_of(self, topic: str) -> tuple[int, ...]:
        """What a topic carries, as indexes into `sides`."""
        return tuple(i for i, side in enumerate(self.sides) if topic in self.topics_of(side))

    def fields_checksum(self) -> int:
        """The same in every process that makes the same events of a record."""
        return zlib.crc32(msgspec.json.encode([self.fields, self.goals], order="deterministic"))


# The reader of each key, or the readers of a table's keys.
KEYS: dict[str, Any] = {
    "bootstrap_servers": values.several(values.server),
    "kafka": kafka.KEYS,
    "schema_registry": {
        "url": values.url,
        **dict.fromkeys(["username", "password"], values.text),
        **dict.fromkeys(["ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_password"], values.text),
    },
    "name": values.prefix,
    "impression_topics": values.several(values.topic),
    "click_topics": values.any_number(values.topic),
    "goals": fields.goal_tables,
    "fields": fields.KEYS,
    "default_experiment": values.name,
    "start": values.one_of("earliest", "latest"),
    "replication_factor": values.integer(1, 32_767),
    "shards": values.integer(1, 1_024),
    **experiments.DEFAULTS,
    "grace": values.duration_ms,
    "max_pending": values.integer(1, 10**11),
    "arm_timeout": values.positive_duration_ms,
    "idle_timeout": values.positive_duration_ms,
    "snapshot_interval": values.duration_ms,
    "decision_interval": values.duration_ms,
    "decision_format": values.one_of("msgpack", "json"),
    "http": values.address,
    "serve": SERVE_KEYS,
}
_SECRETS = {
    "sasl_plain_username",
    "sasl_plain_password",
    "ssl_password",
    "username",
    "password",
    "token",
}
_PATHS = {"ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile"}


def load_settings(path: Path | str | None = None) -> Settings:
    """Read the file at `path`, or else the one that UCB_CONFIG names, and then the variables."""
    given: dict[str, Any] = {}
    if path := path or os.environ.get("UCB_CONFIG"):
        document = read_toml(Path(path))
        with values.about(path):
            if "experiments" in document:
                raise InputError("experiments go in a file of their own, for `ucb apply`")
            given = _read_table(document, KEYS, Path(path).parent)
    readers = dict(flattened(KEYS))
    for keys, value in read_variables(readers).items():
        table = given
        for key in keys[:-1]:
            table = table.setdefault(key, {})
        with values.about(variable_for(keys)):
            table[keys[-1]] = readers[keys](value)
    return _settings(given)


def read_settings(document: dict[str, Any]) -> Settings:
    """From a file's tables alone, with no variables."""
    return _settings(_read_table(document, KEYS, Path()))


def flattened(table: Mapping[str, Any], within: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, (*within, key))
        else:
            yield (*within, key), value


def _read_table(table: object, readers: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are relative to `folder`, so that a file means the same from any directory."""
    if not isinstance(table, dict):
        raise InputError("must be a table, under a [heading] of its own")
    given = {}
    for written, value in table.items():
        secret = written.removesuffix("_file")
        key = secret if secret in _SECRETS else written
        if key not in readers:
            if key in KEYS:
                raise InputError(f"{key!r} belongs above the first [heading] of the file")
            raise values.unknown("key", written, readers)
        with values.about(written):
            if key in given:
                raise InputError(f"keep only one of {key} and {key}_file")
            if isinstance(readers[key], Mapping):
                given[key] = _read_table(value, readers[key], folder)
                continue
            if key != written:
                value = read_text(folder / values.text(value)).rstrip("\n")
            elif key in _PATHS:
                value = str(folder.absolute() / values.text(value))
            given[key] = readers[key](value)
    return given


def _settings(given: dict[str, Any]) -> Settings:
    def taken(*keys: str) -> dict[str, Any]:
        return {key: given.pop(key) for key in keys if key in given}

    for key in list(given):
        if KEYS[key] in (values.duration_ms, values.positive_duration_ms):
            given[f"{key}_ms"] = given.pop(key)
    defaults = Config(**taken(*Config.__struct_fields__))
    given["rules"] = Rules(defaults, **taken(*Rules.__struct_fields__))
    shared = given.get("fields", {})
    with values.about("fields"):
        given["fields"] = fields.fields(shared, defaults.segment_by)
    given["goals"] = fields.goals(given.get("goals", {}), shared)
    given["serve"] = Serve(**given.get("serve", {}))
    kafka.checked(given.get("kafka"))
    settings = Settings(**given)
    if settings.schema_registry and "url" not in settings.schema_registry:
        raise InputError("schema_registry: needs url")
    for topic in Layout(settings.name).topics:
        if topic in settings.input_topics:
            raise InputError(f"{topic} is one of the worker's own topics; choose another `name`")
    if not settings.click_topics and not settings.goals:
        raise InputError("click_topics: may be empty only if there is a [goals.NAME] table")
    if defaults.goal not in settings.sides:
        with values.about("goal"):
            raise values.unknown("goal", defaults.goal, settings.sides[1:])
    return settings
