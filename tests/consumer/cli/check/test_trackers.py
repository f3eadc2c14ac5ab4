"""From settings that name only the topics to the recount's figures."""

import re
import tomllib
from collections import defaultdict

import pytest

from tests.support.recount import START_MS, totals_of
from tests.support.trackers import TRACKERS, recipe
from tests.support.workers import Decisions, Worker


def send(site, tracker, seed):
    sent, topics = TRACKERS[tracker](seed, visits=300), defaultdict(list)
    for topic, time_ms, record in sent.records:
        topics[topic].append(((time_ms - START_MS) / 1000, record))
    site.send(**topics)
    return sent


def own_topics(toml):
    return re.sub(r'(topics = \[")', r"\1@", toml)


def topics_alone(tracker):
    lines = own_topics(recipe(tracker)).splitlines()
    return "\n".join(line for line in lines if re.match(r"\w*topics|\[goals", line))


def recounted(sent, settings):
    totals = sent.totals(settings).values()
    return sorted(tuple(figures) for arms in totals for figures in arms.values())


@pytest.mark.parametrize(("seed", "tracker"), list(enumerate(TRACKERS)))
def test_one_paste_gives_the_recount_and_the_recipe_passes(site, seed, tracker):
    sent, written = send(site, tracker, seed), own_topics(recipe(tracker))
    site.configure(written)
    checked, intended = site.check(), site.settings
    assert (checked.status, checked.toml) == (0, ""), checked.output
    assert checked.arms == recounted(sent, intended)

    site.configure(topics_alone(tracker))
    _, after = site.mend()
    assert site.settings.rules.defaults.per == intended.rules.defaults.per
    assert after.arms == recounted(sent, site.settings)
    if "goals" in tomllib.loads(written):
        assert site.check(goal="revenue").arms == recounted(sent, site.settings)


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_worker_counts_the_recount_with_what_was_pasted(site, broker, name, tracker):
    sent = send(site, tracker, seed=11)
    site.configure(topics_alone(tracker))
    site.mend()
    expected, unset = sent.totals(site.settings), {"impression_topics": None, "click_topics": None}
    with Worker(broker.address, name, config=site.file, shards=2, **unset) as worker:
        worker.wait_ready()
        with Decisions(broker.address, name) as decisions:
            worker.wait_until(lambda: totals_of(decisions.latest()) == expected)


def test_orders_among_clicks_are_given_a_goal(site):
    sent = send(site, "Segment", 7)
    site.configure('impression_topics = ["@segment"]\nclick_topics = ["@segment"]')
    before, after = site.mend()
    assert before.suggested["goals"]["revenue"]["types"] == ["Order Completed"]
    assert "Note: no experiment counts the goal `revenue`" in after.output
    assert site.check(goal="revenue").arms == recounted(sent, site.settings)
