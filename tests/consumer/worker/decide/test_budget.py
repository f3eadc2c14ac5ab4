import random

from consumer.worker.decide.budget import fair_share, needs_new_limit


def test_a_share_is_the_highest_level_to_which_all_could_fill():
    rng = random.Random(0)
    for _ in range(500):
        total = rng.randint(1, 100)
        others = [rng.randrange(rng.choice([5, 120])) for _ in range(rng.randrange(8))]
        fitting = [n for n in range(total + 1) if n + sum(min(n, o) for o in others) <= total]
        assert fair_share(total, others) == max(1, *fitting)


def test_a_limit_is_written_only_when_it_will_make_a_difference():
    assert needs_new_limit(held=600, limit=1_000, share=500)
    assert needs_new_limit(held=400, limit=500, share=1_000)
    assert not needs_new_limit(held=400, limit=1_000, share=500)  # not yet over its share
    assert not needs_new_limit(held=100, limit=500, share=1_000)  # far from its limit
    assert not needs_new_limit(held=500, limit=500, share=510)  # too small a gain
