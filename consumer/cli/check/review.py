"""All that is wrong with some settings, by a trial of them and by what the events hold."""

from consumer.cli.check import faults
from consumer.cli.check.findings import Finding, Problem
from consumer.cli.check.guess import Guess
from consumer.cli.check.survey import Surveys
from consumer.cli.check.trial import Trial


class Review:
    def __init__(self, trial: Trial, surveys: Surveys) -> None:
        self.trial, self.guess = trial, Guess(trial.settings, surveys)
        self.findings: list[Finding] = list(faults.of_reading(trial))
        # Events that are not read cannot join, so that would be the same problem again.
        self.is_read = not self.problems
        if self.is_read:
            self.findings += [*faults.of_counting(trial), *self.guess.findings]
        self.findings += self.guess.hints

    @property
    def problems(self) -> set[str]:
        return {finding.text for finding in self.findings if isinstance(finding, Problem)}

    @property
    def flaws(self) -> tuple[bool, int]:
        """Lower is better."""
        return not self.is_read, len(self.problems)
