import random

import numpy as np
import pytest

from consumer.core.native.queue import ENTRY, GONE, Queue, discard, entry, newest, older


def entries(keys, dues=0, first_serial=0):
    made = np.zeros(len(keys), ENTRY)
    made["key"], made["due_s"] = keys, dues
    made["packed"] = first_serial + np.arange(len(keys)) << 8
    return made


def serials(runs):
    return [fact >> 8 for run in runs for fact in run["packed"].tolist()]


def search(queue, key):
    """The numbers of the entries with this key, newest first."""
    found = [newest(queue.handle[0], np.uint64(key))]
    while found[-1]:
        found.append(older(queue.handle[0], found[-1]))
    return found[:-1]


@pytest.mark.parametrize("seed", range(6))
def test_it_behaves_as_a_list(seed):
    rng = random.Random(seed)
    queue, model, added = Queue(ENTRY, page_bits=5), [], 0
    if seed % 2:  # just before the numbers outgrow the 32 bits that links and buckets hold
        start = 2**32 - 320
        queue.handle[["tail", "head", "first_page"]] = start, start, start >> 5
    # Many keys share a bucket, and all of them repeat.
    keys = [rng.randrange(8) | rng.randrange(2**40) << 24 for _ in range(100)]
    for _ in range(150):
        new = rng.choices(keys, k=rng.choice([1, 40, 300]))
        queue.extend(entries(new, first_serial=added))
        model += [[key, added + i, False] for i, key in enumerate(new)]
        added += len(new)

        count = rng.choice([0, 0, 10, 350])
        assert serials(queue.pop(count)) == [serial for _, serial, _ in model[:count]]
        del model[:count]

        key = rng.choice(keys)
        matches = [each for each in reversed(model) if each[0] == key and not each[2]]
        numbers = search(queue, key)
        assert [entry(queue.handle[0], n)["packed"] >> 8 for n in numbers] == [
            m[1] for m in matches
        ]
        if numbers:
            discard(queue.handle[0], numbers[0])
            matches[0][2] = True
        assert (len(queue), queue.live) == (len(model), sum(not gone for *_, gone in model))


def test_entries_that_are_not_due_do_not_keep_the_others():
    queue = Queue(ENTRY, page_bits=6)
    dues = np.where(np.arange(1000) % 10 == 0, 500, 100)
    queue.extend(entries(range(1, 1001), dues))
    assert serials(queue.expire(100)) == []
    assert len(serials(queue.expire(101))) == 900
    assert [len(search(queue, key)) for key in range(1, 12)] == [1, *[0] * 9, 1]
    assert len(serials(queue.expire(501))) == 100


def test_a_frozen_queue_does_not_see_later_changes():
    queue = Queue(ENTRY, page_bits=4)
    queue.extend(entries(range(1, 101)))
    frozen = queue.freeze()
    discard(queue.handle[0], search(queue, 80)[0])
    queue.pop(50)
    queue.extend(entries(range(5000), first_serial=100))
    runs = list(frozen.drain(7))
    assert serials(runs) == list(range(100))
    assert not any((run["packed"] & GONE).any() for run in runs)
