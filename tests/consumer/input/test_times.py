import random
from datetime import UTC, datetime

import numpy as np
import pytest

from consumer.input.times import parse_times


def drawn(chance):
    """Mostly times that share a minute, some of them damaged."""
    minute = chance.choice(["2027-01-15T08:00:", "2027-01-15 08:01:", "2027-02-30T08:00:"])
    fraction = chance.choice(
        ["", "", ".", ",25", ".5", f".{chance.randrange(1000):03}", ".123456789"]
    )
    zone = chance.choice(["", "Z", "Z", "+00:00", "-05:30", "+0100", " UTC"])
    text = f"{minute}{chance.randrange(62):02}{fraction}{zone}"
    at = chance.randrange(len(text))
    damaged = text[:at] + chance.choice(["", "7", ":", "é", "x" * 300, "0" * 400]) + text[at + 1 :]
    return damaged if chance.random() < 0.2 else text


def alone(text):
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    return round(1000 * (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())


@pytest.mark.parametrize("count", [0, 1, 15, 16, 5_000, 70_000])
def test_times_together_are_what_each_would_be_alone(count):
    chance = random.Random(count)
    texts = [drawn(chance) for _ in range(count)]
    texts = [text if text.startswith("2027") else "" for text in texts]
    np.testing.assert_allclose(parse_times(texts), list(map(alone, texts)), rtol=0, atol=0)
