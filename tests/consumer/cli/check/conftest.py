import os
import re
import tomllib
from typing import NamedTuple

import pytest

from consumer import load_settings
from tests.support.producing import Writer, as_json, create_topics
from tests.support.recount import START_MS

_ARM = re.compile(r"^(?:# )?  \S?.*?  +([\d,]+) +([\d,]+) +(-?[\d,]+\.\d\d)(?: |$)", re.M)


class Checked(NamedTuple):
    status: int
    output: str

    @property
    def toml(self):
        return self.output.partition("fit your events:")[2]

    @property
    def suggested(self):
        return tomllib.loads(self.toml)

    @property
    def shares(self):
        found = re.findall(r"^  (\S.*?) +([\d,]+) +[\d.]+%", self.output, re.M)
        return [(label, int(count.replace(",", ""))) for label, count in found]

    @property
    def arms(self):
        """The impressions, rewarded ones and total reward of every arm, in order of size."""
        rows = _ARM.findall(self.output.partition("would count:")[2])
        return sorted(tuple(float(figure.replace(",", "")) for figure in row) for row in rows)


class Site:
    """Topics, and a settings file. In both, a topic is named as `@orders`."""

    def __init__(self, ucb, address, name, file):
        self._ucb, self._address, self._name, self.file = ucb, address, name, file
        del os.environ["UCB_IMPRESSION_TOPICS"], os.environ["UCB_CLICK_TOPICS"]
        self.configure()

    def configure(self, toml=""):
        for side in "impression", "click":
            if f"{side}_topics" not in toml:
                toml = f'{side}_topics = ["@{side}s"]\n{toml}'
        self.file.write_text(toml.replace('"@', f'"{self._name}.'))

    def send(self, partitions=2, encode=as_json, **topics):
        """Each event may be given as (seconds from the start, event)."""
        create_topics(self._address, {f"{self._name}.{topic}": partitions for topic in topics})
        with Writer(self._address, encode) as writer:
            for topic, events in topics.items():
                for number, event in enumerate(events):
                    after_s, event = event if isinstance(event, tuple) else (0, event)
                    time_ms, partition = START_MS + round(1000 * after_s), number % partitions
                    writer.send(
                        f"{self._name}.{topic}", event, time_ms=time_ms, partition=partition
                    )

    def check(self, *arguments, **settings):
        return Checked(*self._ucb("check", "--config", self.file, *arguments, **settings))

    def paste(self, checked):
        """As the suggestion's first lines say."""
        assert checked.toml, checked.output
        gone = {*checked.suggested, *re.findall(r"^# Remove (\w+)", checked.toml, re.M)}
        above = re.split(r"^\[", self.file.read_text(), flags=re.M)[0].splitlines()
        kept = [line for line in above if line.partition(" ")[0] not in gone]
        self.file.write_text("\n".join([*kept, checked.toml]))

    def mend(self):
        """The check that fails, and the one that passes after one paste, with the same counts."""
        before = self.check()
        assert before.status == 1, before.output
        self.paste(before)
        after = self.check()
        assert (after.status, after.toml) == (0, ""), before.output + after.output
        assert after.arms == before.arms != []
        return before, after

    @property
    def settings(self):
        return load_settings(self.file)


@pytest.fixture
def site(ucb, broker, name, tmp_path):
    return Site(ucb, broker.address, name, tmp_path / "ucb.toml")
