"""What segments are compared with. Each learns from a batch at a time, as `Ours` does."""

import numpy as np

from tests.support.visitors import draw


class Thompson:
    """Beta(1, 1) priors: one sampler for all segments, or one for each."""

    def __init__(self, world, seed, *, apart):
        self.rng, self.apart = np.random.default_rng(seed), apart
        self.hits, self.misses = np.ones((2, *world.rates.shape))

    def choose(self, segments):
        rows = segments * self.apart
        return self.rng.beta(self.hits[rows], self.misses[rows]).argmax(1)

    def learn(self, segments, arms, rewards):
        np.add.at(self.hits, (segments * self.apart, arms), rewards)
        np.add.at(self.misses, (segments * self.apart, arms), 1 - rewards)


class MabWiser:
    """LinUCB or LinTS on a constant and one indicator for each value of each attribute.

    `crossed` adds one for each segment.
    """

    def __init__(self, world, seed, *, policy, crossed=False, **settings):
        from mabwiser.mab import MAB, LearningPolicy

        columns = [np.eye(values.max() + 1)[values] for values in world.values.T]
        columns += [np.eye(len(world.values))] * crossed
        self.features = np.column_stack([np.ones(len(world.values)), *columns])
        self.arms, self.rng = list(range(world.rates.shape[1])), np.random.default_rng(seed)
        self.bandit = MAB(self.arms, getattr(LearningPolicy, policy)(**settings), seed=seed)
        self.is_fitted = False

    def choose(self, segments):
        if not self.is_fitted:
            return self.rng.choice(self.arms, len(segments))
        return np.array(self.bandit.predict(self.features[segments]))

    def learn(self, segments, arms, rewards):
        self.bandit.partial_fit(arms, rewards, self.features[segments])
        self.is_fitted = True


class VowpalWabbit:
    """`--cb_explore_adf`, with every attribute crossed with the arm. `crossed` is as above."""

    def __init__(self, world, seed, *, options, crossed=False):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--cb_explore_adf -q UA --quiet --random_seed {seed} {options}")
        self.rng, self.examples = np.random.default_rng(seed), []
        for number, values in enumerate(world.values):
            shared = " ".join(f"{a}={v}" for a, v in zip(world.attributes, values, strict=True))
            shared += f" segment={number}" * crossed
            arms = (f"|A arm={arm}" for arm in range(world.rates.shape[1]))
            self.examples.append([f"shared |U {shared}", *arms])

    def choose(self, segments):
        self.weights = np.array([self.model.predict(example) for example in self.examples])
        return draw(self.rng, self.weights[segments])

    def learn(self, segments, arms, rewards):
        parsed = {}  # parsing is most of the time, and a batch has few distinct examples
        for seen in zip(segments.tolist(), arms.tolist(), rewards.tolist(), strict=True):
            if seen not in parsed:
                parsed[seen] = self._labelled(*seen)
            self.model.learn(parsed[seen])
        for example in parsed.values():
            self.model.finish_example(example)

    def _labelled(self, segment, arm, reward):
        lines = self.examples[segment].copy()
        lines[1 + arm] = f"0:{-reward}:{self.weights[segment, arm]} {lines[1 + arm]}"
        return self.model.parse(lines)
