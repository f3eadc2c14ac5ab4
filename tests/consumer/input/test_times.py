import math
import random
from datetime import UTC, datetime, timedelta

import msgpack
import pytest

from consumer.core.limits import MAX_TIME_MS
from tests.support.decoding import decode
from tests.support.producing import as_json


def read(times, time_format="", **options):
    """Each in milliseconds, or the reason why not."""
    toml = f'[fields]\ntime = "at"\ntime_format = "{time_format}"'
    fates = decode(*({"experiment": "x", "arm": "a", "at": t} for t in times), toml=toml, **options)
    return [fate if isinstance(fate, str) else fate["time_ms"] for fate in fates]


def drawn_iso(chance):
    """Mostly times that share a minute."""
    minute = chance.choice(["2027-01-15T08:00:", "2027-01-15 08:01:", "2027-02-30T08:00:"])
    fraction = chance.choice(
        ["", "", ".", ",25", ".5", f".{chance.randrange(1000):03}", ".123456789"]
    )
    zone = chance.choice(["", "Z", "Z", "+00:00", "-05:30", "+0100"])
    return f"{minute}{chance.randrange(62):02}{fraction}{zone}"


@pytest.mark.parametrize("count", [1, 16, 5_000])
@pytest.mark.parametrize(
    "time_format",
    ["", "%Y%m%d%H%M%S%f", "%d/%b/%Y:%H:%M:%S %z", "%d.%m.%Y %H:%M:%S,%f", "%B %d %Y %I:%M:%S %p"],
)
def test_times_together_are_what_each_would_be_alone(time_format, count):
    chance = random.Random(count)

    def drawn():
        time = datetime(2027, 1, 15, 11, 59, tzinfo=UTC) + timedelta(
            0, 0, 0, chance.randrange(10**5)
        )
        text = time.strftime(time_format) if time_format else drawn_iso(chance)
        at = chance.randrange(5, len(text))
        spoilt = text[:at] + chance.choice(["", "0", ":", "é", "x" * 300, "00"]) + text[at + 1 :]
        return spoilt if chance.random() < 0.2 else text

    def alone(text):
        try:
            time = (
                datetime.strptime(text, time_format)
                if time_format
                else datetime.fromisoformat(text)
            )
        except ValueError:
            return None
        if time_format.startswith("%Y%m") and not text.startswith(f"{time:%Y%m%d%H%M%S}"):
            return None  # without separators, a part that lacks a digit is ambiguous
        time_ms = 1000 * (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        return pytest.approx(min(max(time_ms, -1), MAX_TIME_MS), rel=0, abs=0.501)

    texts = [drawn() for _ in range(count)]
    times = [None if isinstance(time, str) else time for time in read(texts, time_format)]
    assert times == list(map(alone, texts))


@pytest.mark.parametrize(
    "time",
    [
        1_800_000_000.25,
        1_800_000_000_250,
        1_800_000_000_250_000,
        1_800_000_000_250_000_000,
        "1800000000250",
        "1800000000.25",
        "2027-01-15T08:00:00.250Z",
        "2027-01-15T09:30:00.250000000+01:30",
        "2027-01-15T03:00:00,25-0500",
        "2027-01-15 08:00:00.25",
        "2027-01-15 08:00:00.25 UTC",
        "2027-01-15 09:00:00.25 +0100",
        "2027-01-15 08:00:00.25 +0000 UTC",
        "2027-01-15T09:00:00.25+01:00[Europe/Paris]",
        "2027-01-15T09:00:00.25[Europe/Paris]",
        "2027-01-15T08:00:00.25Z[UTC]",
        "20270115T080000.25Z",
        msgpack.Timestamp(1_800_000_000, 250_000_000),
    ],
    ids=str,
)
def test_a_time_may_be_written_in_many_ways(time):
    assert read([time]) == [1_800_000_000_250]


def test_a_time_format_reads_numbers_too():
    assert read([2027011508, "2027011508"], "%Y%m%d%H") == [1_800_000_000_000] * 2
    assert read([20270115080000250], "%Y%m%d%H%M%S%f") == [1_800_000_000_250]
    assert "does not fit the time_format" in read([1_800_000_000], "%Y%m%d%H")[0]


@pytest.mark.parametrize(
    "time",
    [
        *[None, "", True, [], "yesterday", "01/02/2027", "²", math.nan, math.inf],
        *["2027-01-15 08:00:00 CST", "2027-01-15T08:00:00[Europe/Nowhere]", "2027-01-15[/etc]"],
    ],
    ids=repr,
)
def test_what_is_no_time_is_malformed(time):
    good, bad = read([5, time])
    assert good == 5_000
    assert bad.startswith("`at` is missing, or neither")


def test_times_out_of_range_are_brought_within_it():
    times = [-1e308, "0001-01-01T00:00:00Z", 1e308, "9999-12-31T23:59:59Z"]
    assert read(times, encode=as_json) == [-1, -1, MAX_TIME_MS, MAX_TIME_MS]
    stamps = [msgpack.Timestamp(seconds) for seconds in (-5, 7, 2**40)]
    assert read(stamps) == [-1, 7_000, MAX_TIME_MS]
