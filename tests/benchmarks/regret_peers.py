"""The policies that the regret benchmark sets beside ours. River and MABWiser: extra `bench`."""

import numpy as np

DRAWS = 200


class Even:
    def __init__(self, case, seed):
        self.case, self.random = case, np.random.default_rng([seed, 1])
        self.shown, self.reward, self.unripe = np.zeros((3, len(case.rates)))

    def weights(self, active, _rates):
        return active.astype(float)

    def learn(self, ids, shown, clicks):
        case, count = self.case, len(self.shown)
        new = np.bincount(shown, minlength=count)
        self.shown += new
        self.reward += np.bincount(clicks[:, 2].astype(int), clicks[:, 3], count) / (
            case.order or 1
        )
        if case.delay:
            fade = np.exp(-case.batch / case.delay)
            self.unripe = self.unripe * fade + new * np.sqrt(fade)


class Thompson(Even):
    """Beta(1, 1), as commonly run. It is told the mean order, so revenue counts as clicks."""

    def posterior(self):
        return 1 + self.reward, 1 + np.maximum(self.shown - self.reward, 0)

    def weights(self, active, _rates):
        draws = self.random.beta(*self.posterior(), (DRAWS, len(active)))
        return np.bincount((draws - ~active).argmax(axis=1), minlength=len(active)).astype(float)


class DiscountedThompson(Thompson):
    """Its counts halve in a tenth of the run, whose length it is told."""

    def learn(self, ids, shown, clicks):
        kept = 0.5 ** (10 * self.case.batch / self.case.length)
        self.shown *= kept
        self.reward *= kept
        super().learn(ids, shown, clicks)


class InformedThompson(Thompson):
    """Our delay correction with the true delay, a prior at the pooled rate, and sharper draws."""

    def posterior(self):
        ripe = self.shown - self.unripe
        pooled = (self.reward.sum() + 1) / (ripe.sum() + 50)
        rate = (self.reward + 3) / (ripe + 3 / pooled)
        hits = self.reward + self.unripe * rate + 3
        return 1.5 * hits, 1.5 * np.maximum(self.shown + 3 / pooled - hits, 1)


class _Library(Even):
    """They take a reward with each pull, so a late click rides on its arm's next impression."""

    def __init__(self, case, seed):
        super().__init__(case, seed)
        self.paid = np.zeros(len(case.rates))
        # Their radius is meant for rewards that fill 0 to 1: shrink it to these rewards' scatter.
        self.scale = 0.4 * float(np.sqrt(np.mean(case.rates)))

    def weights(self, active, _rates):
        untried = active & (self.shown == 0)
        if untried.any():
            return untried.astype(float)
        return np.eye(len(active))[self.pick(np.flatnonzero(active).tolist())]

    def learn(self, ids, shown, clicks):
        super().learn(ids, shown, clicks)
        arms, first = np.unique(shown, return_index=True)
        rewards = np.zeros(len(shown))
        rewards[first], self.paid[arms] = (self.reward - self.paid)[arms], self.reward[arms]
        self.update(shown, rewards)


class River(_Library):
    def __init__(self, case, seed):
        from river import bandit

        super().__init__(case, seed)
        self.policy = bandit.UCB(delta=self.scale, seed=seed)
        self.pick = self.policy.pull

    def update(self, shown, rewards):
        for arm, reward in zip(shown.tolist(), rewards.tolist(), strict=True):
            self.policy.update(arm, reward)


class MabWiser(_Library):
    def __init__(self, case, seed):
        from mabwiser.mab import MAB, LearningPolicy

        super().__init__(case, seed)
        self.policy = MAB(list(range(len(case.rates))), LearningPolicy.UCB1(self.scale), seed=seed)
        self.update = self.policy.partial_fit

    def pick(self, arms):
        return max(arms, key=self.policy.predict_expectations().get)
