"""Each recipe in the manual, on its tracker's events, gives the figures of a recount."""

import re

import msgspec
import numpy as np
import pytest

from consumer.core.events import Events
from consumer.core.experiment import Declaration
from consumer.core.records import Block, Declare
from consumer.core.shard import Shard
from consumer.input.decoder import Decoder
from tests.support.decoding import settings_from
from tests.support.producing import Writer, as_json, create_topics
from tests.support.recount import totals_of, without_zeros
from tests.support.trackers import TRACKERS, recipe
from tests.support.workers import Decisions, Worker

pytestmark = pytest.mark.parametrize("tracker", TRACKERS)


@pytest.mark.parametrize("seed", range(2))
def test_a_recipe_counts_every_goal(tracker, seed):
    sent, settings = TRACKERS[tracker](seed, visits=300), settings_from(recipe(tracker))
    goals = {side for side in settings.sides[1:] if settings.topics_of(side)}
    watch = tuple(goals - {settings.rules.defaults.goal})
    expected = sent.totals(settings, watch)
    names = [name for name in expected if isinstance(name, str)]
    assert all(any(reward for *_, reward in arms.values()) for arms in expected.values())

    shard, decoder = Shard(settings.rules), Decoder(settings)
    for name in names:
        shard.apply(Declare(name, Declaration(tuple(expected[name]), watch=watch)))
    for topic in settings.input_topics:
        times_ms, values = zip(
            *((t, as_json(r)) for to, t, r in sent.records if to == topic), strict=True
        )
        decoded = decoder.decode(values, np.array(times_ms), settings.sides_of(topic))
        assert decoded.malformed == {}
        known = decoder.experiments.known, decoder.arms.known
        events = Events(
            *known, decoded.rows, settings.sides, decoder.contexts.known, settings.segment_by
        )
        shard.apply(Block(events, [(topic, len(decoded.rows))], max(times_ms)))
    decisions = {name: msgspec.to_builtins(shard.decide(name, "", 0, 0)) for name in names}
    assert without_zeros(by_goal(decisions)) == expected


def by_goal(decisions):
    """The trackers' own totals are not split by segment."""
    return totals_of({name: decision | {"segments": []} for name, decision in decisions.items()})


@pytest.mark.slow
def test_a_worker_runs_a_recipe_as_it_is_written(tracker, broker, name, tmp_path):
    sent = TRACKERS[tracker](seed=2)
    toml = re.sub(r'(topics = \[")', rf"\g<1>{name}.", recipe(tracker))
    settings, config = settings_from(toml), tmp_path / "ucb.toml"
    config.write_text(toml)
    create_topics(broker.address, dict.fromkeys(settings.input_topics, 2))
    with Writer(broker.address, as_json) as writer:
        for topic, time_ms, record in sent.records:
            writer.send(f"{name}.{topic}", record, time_ms=time_ms)
    expected = sent.totals(settings)
    unset = {"impression_topics": None, "click_topics": None}
    with Worker(broker.address, name, config=config, shards=2, **unset) as worker:
        worker.wait_ready()
        with Decisions(broker.address, name) as decisions:
            worker.wait_until(lambda: by_goal(decisions.latest()) == expected)
        assert not worker.metric("ucb_events_dropped_total", reason="malformed")
