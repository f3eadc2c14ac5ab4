"""Runs the decoder on a few records, and says what became of each."""

import tempfile
from pathlib import Path

import msgpack
import numpy as np

from consumer import load_settings
from consumer.input.decoder import Decoder

RECORD_MS = 1_700_000_000_000


def settings_from(toml):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ucb.toml")
        path.write_text(toml)
        return load_settings(path)


def outcomes(decoder, values, sides=(0,)):
    """For each value: its rows as dicts, and then the reason if it is malformed."""
    decoded = decoder.decode(values, np.full(len(values), RECORD_MS), sides)
    assert decoded.rows["offset"].tolist() == sorted(decoded.rows["offset"])
    found = [[] for _ in values]
    for row in decoded.rows.tolist():
        named = dict(zip(decoded.rows.dtype.names, row, strict=True))
        named["experiment"] = decoder.experiments.known[named["experiment"]]
        named["arm"] = decoder.arms.known[named["arm"]]
        named["context"] = decoder.contexts.known[named["context"]]
        found[named.pop("offset")].append(named)
    for index, reason in decoded.malformed.items():
        found[index].append(reason)
    assert decoded.ignored == [index for index, outcome in enumerate(found) if not outcome]
    return found


def decode_all(*events, toml="", sides=(0,), encode=msgpack.packb):
    values = [encode(event) if isinstance(event, dict | list) else event for event in events]
    return outcomes(Decoder(settings_from(toml)), values, sides)


def decode(*events, **options):
    """For records of one event: its row, the reason why it is malformed, or None if ignored."""
    found = decode_all(*events, **options)
    assert all(len(outcome) <= 1 for outcome in found)
    return [outcome[0] if outcome else None for outcome in found]
