from datetime import timedelta

import pytest

from consumer import InputError
from consumer.settings import values


@pytest.mark.parametrize(
    ("written", "expected_ms"),
    [
        ("100ms", 100),
        ("1.5s", 1_500),
        (" 30 min ", 1_800_000),
        ("1h 30m", 5_400_000),
        ("2 weeks", 1_209_600_000),
        (0, 0),
        (timedelta(minutes=1), 60_000),
    ],
)
def test_durations(written, expected_ms):
    assert values.duration_ms(written) == expected_ms


@pytest.mark.parametrize(
    "written", [30, "30", "1h30", "1,5h", "1M", "-1s", "m", "", None, "367d", "1s" * 10_000 + "!"]
)
def test_what_is_not_clearly_a_duration_is_refused(written):
    with pytest.raises(InputError):
        values.duration_ms(written)


@pytest.mark.parametrize("written", [9464, "9464", ":9464"])
def test_a_port_alone_listens_on_loopback(written):
    assert values.address(written) == ("127.0.0.1", 9464)
