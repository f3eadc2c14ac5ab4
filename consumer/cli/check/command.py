"""`ucb check`: what the worker would make of the newest input, and what to change."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from textwrap import indent

from msgspec import structs

from consumer.cli.check import faults, report
from consumer.cli.check.findings import Finding, Problem
from consumer.cli.check.proposal import Proposal, propose
from consumer.cli.check.review import Review
from consumer.cli.check.sample import take_sample
from consumer.cli.check.survey import Surveys
from consumer.cli.check.trial import Trial
from consumer.cli.terminal import printable
from consumer.core.commands import Standing
from consumer.core.experiment import Declaration
from consumer.settings import Settings, values


def check(settings: Settings, arguments: Namespace) -> int:
    with values.about("--records"):
        records = values.integer(1, 10_000_000)(arguments.records)
    sample = take_sample(settings, records)
    standings = sample.standings or {}
    given = Review(Trial(settings, sample, _in_force(standings)), Surveys(settings, sample))
    proposal = None
    if given.problems or given.guess.has_advice:
        declared = {name: s.declaration for name, s in standings.items() if s.declaration}
        proposal = propose(given, declared)

    findings = [*faults.of_topics(sample), *given.findings]
    is_right = not any(isinstance(finding, Problem) for finding in findings)
    sections = [
        *report.readings(given.trial),
        *(report.joins(given.trial) if given.is_read else ()),
    ]
    sections.append("\n".join([*_lines(findings), *["The input looks right."] * is_right]))
    if proposal:
        sections += _proposed(proposal, settings, standings)
    else:
        sections += ["Of this sample, the worker would count:", report.counted(given.trial)]
    print("\n\n".join(sections))
    return 0 if is_right else 1


def _in_force(standings: Mapping[str, Standing]) -> dict[str, Declaration]:
    """An experiment that has counts keeps its `per` and its goal, whatever the defaults become."""
    declarations = {}
    for name, standing in standings.items():
        declaration = standing.declaration
        if standing.per:
            declaration = declaration or Declaration(tuple(sorted(standing.arms)))
            declaration = structs.replace(declaration, per=standing.per, goal=standing.goals[0])
        if declaration:
            declarations[name] = declaration
    return declarations


def _lines(findings: Iterable[Finding]) -> list[str]:
    return [printable(f"{type(finding).__name__}: {finding.text}") for finding in findings]


def _proposed(
    proposal: Proposal, settings: Settings, standings: Mapping[str, Standing]
) -> Iterator[str]:
    """All that follows the first line is TOML, so that a paste may take too much."""
    trial, findings = proposal.review.trial, proposal.review.findings
    yield "These settings were tried on the sample, and fit your events:"
    steps = ["They replace all [fields] and [goals] tables. Keys with no heading go at the top."]
    if settings.default_experiment and not trial.settings.default_experiment:
        steps.append("Remove default_experiment.")
    stuck = [
        name
        for name, config in zip(trial.names, trial.configs, strict=True)
        if name in standings and standings[name].per
        if (standings[name].per, standings[name].goals[0]) != (config.per, config.goal)
    ]
    if stuck:
        steps.append(
            f"{len(stuck):,} experiments, such as {stuck[0]!r}, keep the `per` and `goal` of their "
            "counts so far. Declare the new ones, or run `ucb reset`."
        )
    yield _comment("\n".join(map(printable, steps))) + "\n" + proposal.toml
    if findings:
        yield _comment("\n".join(["Even with them:", *_lines(findings)]))
    yield _comment(f"With them, the worker would count:\n\n{report.counted(trial)}")


def _comment(text: str) -> str:
    return indent(text, "# ").replace("\n\n", "\n#\n")
