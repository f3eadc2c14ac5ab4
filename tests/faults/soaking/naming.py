"""Names and ids as people have them, which is to say easy to mix up.

Many are small integers, written now as numbers and now as text. The same ones serve as experiments,
arms and ids, and in many experiments. Others differ only in case or spaces.
"""

import numpy as np

_WORDS = ["a", "b", "control", "banner", "new offer", "größe"]
_LOOKALIKES = [form for word in _WORDS for form in (word, word.upper(), f"{word} ", f" {word}")] + [
    "01",
    "1.0",
    "1 ",
]


def _lookalike_id(number):
    rest, form = divmod(number, len(_LOOKALIKES))
    return f"{_LOOKALIKES[form]}/{rest}" if rest else _LOOKALIKES[form]


# Each makes an experiment's ids from the numbers 0, 1, 2 and so on, and none makes an id twice.
_ID_STYLES = [
    lambda number: number,
    lambda number: number + 1,
    lambda number: 2**60 + number,
    _lookalike_id,
]


class Naming:
    def __init__(self, random):
        self._random = random
        experiments = self._some([*range(200), *_LOOKALIKES], random.integers(100, 200))
        self._slots, shares = [], []
        for rank, experiment in enumerate(experiments):
            count = random.integers(2, 7)
            arms = self._some([range(count), range(1, 9), _LOOKALIKES][random.integers(3)], count)
            [style] = self._some(_ID_STYLES, 1)
            self._slots += [(experiment, arm, style) for arm in arms]
            shares += [1 / (rank + 10) / count] * count
        self._shares = np.array(shares) / sum(shares)
        self._shown = dict.fromkeys(experiments, 0)

    def draw(self, count):
        """For new impressions: each one's slot, and its number within its experiment."""
        slots, numbers = self._random.choice(len(self._slots), count, p=self._shares), []
        for slot in slots.tolist():
            experiment, _, _ = self._slots[slot]
            numbers.append(self._shown[experiment])
            self._shown[experiment] += 1
        return slots, numbers

    def spell(self, slots, numbers):
        """The fields of each event. One whose number is negative has no id."""
        quoted = (self._random.random((len(slots), 3)) < 0.5).tolist()
        for slot, number, quotes in zip(slots.tolist(), numbers.tolist(), quoted, strict=True):
            experiment, arm, style = self._slots[slot]
            event = {"experiment": experiment, "arm": arm}
            if number >= 0:
                event["impression_id"] = style(number)
            yield {
                key: str(value) if quote else value
                for (key, value), quote in zip(event.items(), quotes, strict=False)
            }

    def _some(self, choices, count):
        return [choices[at] for at in self._random.permutation(len(choices))[:count]]
