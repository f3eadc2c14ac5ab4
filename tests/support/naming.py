"""Names and ids as people have them. A seed picks one habit for each role."""

import random
import uuid
from collections import Counter

# Each gives a different name for every number from 0.
_HABITS = {
    "from zero": str,
    "from one": lambda n: str(n + 1),
    "padded": lambda n: "0" * (n % 3) + str(n // 3),
    "case and spaces": lambda n: ("top{}", "Top{}", "top{} ", " top{}", "TOP{}")[n % 5].format(
        n // 5 or ""
    ),
    "headlines": lambda n: f"¿Qué pasó? 第{n}の見出し",
    "uuids": lambda n: str(uuid.UUID(int=random.Random(n).getrandbits(128))),
}


class Naming:
    def __init__(self, seed, experiments):
        rng = random.Random(f"naming {seed}")
        habits = list(_HABITS.values())
        # Often one habit for all, so that an experiment, an arm and an id have the same name.
        one = rng.choice([*habits[:2], *habits])
        experiment, arm, self._id = (rng.choice([one, one, rng.choice(habits)]) for _ in range(3))
        self.experiments = [experiment(number) for number in range(experiments)]
        self.arms = [arm(number) for number in range(rng.randint(2, 5))]
        self._counts_apart = rng.random() < 0.5
        self._issued = Counter()

    def id(self, number):
        """In the habit of impressions' ids, so that a user or an order may share one with them."""
        return self._id(number)

    def new_ids(self, experiments):
        """For one page view. Experiments either share its id, or each number their own."""
        counters = experiments if self._counts_apart else [None] * len(experiments)
        ids = [self._id(self._issued[counter]) for counter in counters]
        self._issued.update(set(counters))
        return ids


class Audience:
    """Visitors' attributes. The seed picks their names and values, and how often one is missing."""

    def __init__(self, seed):
        rng = self._rng = random.Random(f"audience {seed}")
        names = rng.sample(["device", "country", "plan tier", "país", "os"], rng.randint(1, 3))
        habits = list(_HABITS.values())
        self._values = {
            name: [*map(rng.choice(habits), range(rng.randint(2, 5)))] for name in names
        }
        self._missing, self._seed = rng.choice([0, 0.05, 0.4]), seed
        self.attributes = tuple(names)

    def segment_by(self, experiment):
        """Some of the attributes, in an order of the experiment's own."""
        rng = random.Random(f"segment by {self._seed} {experiment}")
        return tuple(rng.sample(self.attributes, rng.randint(1, len(self.attributes))))

    def context(self):
        rng = self._rng
        given = (name for name in self.attributes if rng.random() >= self._missing)
        return tuple((name, rng.choice(self._values[name])) for name in given)
