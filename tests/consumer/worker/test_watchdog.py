from consumer.kafka.port import Partition
from consumer.worker.watchdog import Watchdog

STUCK, MOVING = Partition("clicks", 0), Partition("clicks", 1)


def test_a_stuck_partition_brings_reconnections_and_then_ill_health_until_it_moves():
    watchdog, reconnected_s, unhealthy_s = Watchdog(), [], []
    for now_s in range(110):
        if watchdog.should_reconnect({STUCK: 7, MOVING: now_s}, now_s):
            reconnected_s.append(now_s)
        if watchdog.problem:
            unhealthy_s.append(now_s)
    assert reconnected_s == [30, 60, 90]
    assert unhealthy_s == list(range(100, 110))
    assert "clicks[0] has been stuck at offset 7" in watchdog.problem
    assert not watchdog.should_reconnect({STUCK: 8}, 110)
    assert watchdog.problem is None


def test_a_partition_that_catches_up_now_and_then_is_not_stuck():
    watchdog = Watchdog()
    for now_s in range(200):
        assert not watchdog.should_reconnect({STUCK: 7} if now_s % 20 else {}, now_s)


def test_time_in_an_outage_does_not_count():
    watchdog = Watchdog()
    for now_s in 0, 1, 3_600, 3_601:
        assert not watchdog.should_reconnect({STUCK: 7}, now_s)
    assert watchdog.problem is None
