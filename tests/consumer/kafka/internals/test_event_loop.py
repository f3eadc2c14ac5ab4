import threading
import time
from contextlib import closing

import pytest
from kafka.future import Future

from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.port import Partition, UnavailableError
from consumer.kafka.tuned import TunedCluster
from tests.support.producing import TIMEOUT_S, create_topics
from tests.support.publishing import eventually


@pytest.fixture
def loop():
    with closing(EventLoop()) as loop:
        loop.start()
        yield loop


def test_a_caller_does_its_own_work_and_gets_its_own_errors(loop):
    with loop.borrowed():
        pass
    threads = {loop.run(threading.current_thread) for _ in range(20)}
    assert threading.current_thread() in threads
    with pytest.raises(ZeroDivisionError):
        loop.run(lambda: 1 / 0)


def test_it_stops_while_its_own_thread_stands_by():
    for _ in range(50):
        loop = EventLoop()
        loop.start()
        thread = loop._io_thread
        loop.run(lambda: None)
        time.sleep(0.001)
        loop.stop(1000 * TIMEOUT_S)
        assert not thread.is_alive()
        loop.close()


def test_timers_go_on_while_the_caller_is_away(loop):
    rung = threading.Event()
    loop.run(lambda: loop.call_later(0.05, rung.set) and None)
    assert rung.wait(TIMEOUT_S)


def test_one_callers_long_wait_does_not_hold_up_another(loop):
    slow, answers = Future(), []
    waiter = threading.Thread(target=lambda: answers.append(loop.run(lambda: slow)), daemon=True)
    waiter.start()
    time.sleep(0.05)
    assert loop.run(lambda: "quick") == "quick"
    loop.run(lambda: slow.success("slow") and None)
    waiter.join(TIMEOUT_S)
    assert answers == ["slow"]


@pytest.mark.parametrize("pushed", [True, False])
def test_records_land_though_nobody_waits_for_them(broker, name, pushed):
    create_topics(broker.address, {name: 1})
    partition = Partition(name, 0)
    with closing(TunedCluster(broker.address)) as cluster, closing(cluster.writer()) as writer:
        writer.send(partition, b"first").offset()
        for _ in range(5):
            writer.send(partition, bytes(900_000))
        if pushed:
            writer.push()
        eventually(lambda: cluster.offsets([partition], "end") == {partition: 6})


def test_a_fault_in_the_librarys_sender_costs_only_the_sends_in_hand(broker, name):
    create_topics(broker.address, {name: 1})
    partition = Partition(name, 0)
    with closing(TunedCluster(broker.address)) as cluster, closing(cluster.writer()) as writer:
        writer.send(partition, b"first").offset()
        writer._producer._step = lambda: 1 / 0
        receipt = writer.send(partition, b"in hand")
        writer.push()
        with pytest.raises(UnavailableError):
            receipt.offset()
        assert writer.send(partition, b"next").offset() >= 1
