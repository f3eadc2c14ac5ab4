"""The decoder of input events that the settings call for."""

from functools import cache

from consumer.core.events import CLICK
from consumer.input.framed import FramedDecoder, Framing
from consumer.input.registry import schema_lookup
from consumer.settings import Settings


def event_decoder(settings: Settings) -> FramedDecoder:
    framing = _framing(frozenset(settings.schema_registry.items()))
    return FramedDecoder(settings.fields, settings.default_experiment, framing)


def sides_of(topic: str, settings: Settings) -> tuple[int, ...]:
    """What a topic carries, as the decoder takes it."""
    carriers = {0: settings.impression_topics, CLICK: settings.click_topics}
    return tuple(side for side, topics in carriers.items() if topic in topics)


@cache  # decoders come and go with rebalances, and a registry's outage should not matter to them
def _framing(registry: frozenset[tuple[str, str]]) -> Framing:
    return Framing(schema_lookup(dict(registry)))
