"""What segments gain, how honest the overall report stays, and what a decision costs.

python -m tests.benchmarks.segments [PART ...] [--worlds N] [--peer-worlds N] [--runs N]
"""

import argparse
from functools import cache, partial
from itertools import product
from timeit import repeat

import numpy as np

from tests.benchmarks.segments_peers import MabWiser, Thompson, VowpalWabbit
from tests.support.visitors import Kind, Ours, World, play, serve_unevenly

FIRST_SEED = 50_000  # the model's constants were chosen on lower ones
SEARCH_SEED = 40_000

KINDS = {
    "segments agree": Kind(),
    "devices differ": Kind({(0,): 0.3}),
    "both differ a little": Kind({(0,): 0.1, (1,): 0.1}),
    "both differ": Kind({(0,): 0.3, (1,): 0.3}),
    "only the combination matters": Kind({(0, 1): 0.3}),
    "90 segments, 3 arms near 10%": Kind({(1,): 0.2, (0, 2): 0.15}, (3, 6, 5), 3, 0.1),
    "24 countries, 8 arms near 1%": Kind({(1,): 0.4}, (2, 24), 8, 0.01),
}
PEER_KINDS = list(KINDS)[1:5]


def _linear(policy, alphas):
    return {
        f"alpha={alpha}, l2_lambda={l2}": partial(
            MabWiser, policy=policy, alpha=alpha, l2_lambda=l2
        )
        for alpha, l2 in product(alphas, [1, 30, 300])
    }


_VW_OPTIONS = [
    *(f"--squarecb --gamma_scale {g} -l {rate}" for g in (10, 50) for rate in (0.002, 0.01, 0.05)),
    *(f"--epsilon 0.05 -l {rate}" for rate in (0.002, 0.01)),
    *(f"--softmax --lambda {sharpness} -l 0.01" for sharpness in (150, 300, 600)),
    "--softmax --lambda 300 -l 0.02",
    "--bag 4 --epsilon 0.01 -l 0.01",
]
SEARCHES = {
    "Vowpal Wabbit": {options: partial(VowpalWabbit, options=options) for options in _VW_OPTIONS},
    "LinUCB": _linear("LinUCB", [0.08, 0.15, 0.3, 0.6]),
    "LinTS": _linear("LinTS", [0.06, 0.12, 0.24, 0.48]),
}
FINALISTS = {"Vowpal Wabbit": 2, "LinUCB": 3, "LinTS": 3}
POLICIES = {
    "ours": Ours,
    "Thompson for all": partial(Thompson, apart=False),
    "Thompson for each": partial(Thompson, apart=True),
} | {(peer, setting): new for peer, grid in SEARCHES.items() for setting, new in grid.items()}


@cache
def loss(kind, policy, seed):
    """A peer is told when it needs the combinations of attributes."""
    world = KINDS[kind].draw(seed)
    is_crossed = isinstance(policy, tuple) and any(len(each) > 1 for each in KINDS[kind].spreads)
    told = {"crossed": True} if is_crossed else {}
    return play(world, POLICIES[policy](world, seed, **told), seed)


def losses(kind, policy, worlds):
    return np.array([loss(kind, policy, FIRST_SEED + number) for number in range(worlds)])


def ratio(ours, theirs):
    """Of the means, with its standard error."""
    estimate = ours.mean() / theirs.mean()
    error = (ours - estimate * theirs).std(ddof=1) / np.sqrt(len(ours)) / theirs.mean()
    return f"{estimate:.2f} ± {error:.2f}"


def thompson(args):
    print("| world | ours | one Thompson for all | one for each segment | ours over the better |")
    for kind in KINDS:
        ours, *others = (losses(kind, policy, args.worlds) for policy in list(POLICIES)[:3])
        means = " | ".join(f"{each.mean():,.0f}" for each in (ours, *others))
        print(f"| {kind} | {means} | {ratio(ours, min(others, key=np.mean))} |", flush=True)


def peers(args):
    """Each peer's best settings in a search are all played, and the best of them is shown."""
    for peer, grid in SEARCHES.items():
        tried = {
            setting: sum(
                loss(k, (peer, setting), SEARCH_SEED + n) for n, k in enumerate(PEER_KINDS)
            )
            for setting in grid
        }
        ranked = sorted(tried, key=tried.get)
        print(peer, *(f"{tried[setting]:8,.0f}  {setting}" for setting in ranked), sep="\n")
        for kind in PEER_KINDS:
            finalists = ranked[: FINALISTS[peer]]
            finals = {each: losses(kind, (peer, each), args.peer_worlds) for each in finalists}
            best = min(finals, key=lambda setting: finals[setting].mean())
            ours = losses(kind, "ours", args.peer_worlds)
            print(
                f"| {kind} | {ours.mean():,.0f} | {finals[best].mean():,.0f} "
                f"| {ratio(ours, finals[best])} | {best} |",
                flush=True,
            )


def winners(args):
    """Two equal arms in segments of 1% and 10%. Every one of a run's 25 decisions is looked at."""
    world = World(np.array([[0], [1]]), np.array([0.5, 0.5]), np.array([[0.01] * 2, [0.1] * 2]))

    def lopsided(share):
        return [[share, 1 - share], [1 - share, share]]

    servings = {
        "90% and 10%": (lambda _: lopsided(0.9), {}),
        "98% and 2%, swapped half way": (lambda t: lopsided(0.98 if t < 0.5 else 0.02), {}),
        "90% and 10%, one segment 300 s slow": (lambda _: lopsided(0.9), {"delay_s": [[1], [300]]}),
        "90% and 10%, one arm 300 s slow": (lambda _: lopsided(0.9), {"delay_s": [1, 300]}),
        "90% and 10%, without segment_by": (lambda _: lopsided(0.9), {"segmented": False}),
    }
    print("| served | runs with a winner | with a gain that left 0 out | with a bound off |")
    for name, (weights, settings) in servings.items():
        faults = np.zeros((args.runs, 3), bool)
        for run in range(args.runs):
            seed = FIRST_SEED + run
            for decision in serve_unevenly(world, weights, seed, 100_000, 4000, **settings):
                faults[run] |= _faults(decision, true_mean=0.055)
        print(f"| {name} |", *(f"{share:.1%} |" for share in faults.mean(0)), flush=True)


def _faults(decision, true_mean):
    gain = decision.arms[1].gain
    return (
        decision.winner is not None,
        bool(gain and ((gain.lower or 0) > 0 or (gain.upper or 0) < 0)),
        any(not arm.lower <= true_mean <= arm.upper for arm in decision.arms),
    )


def time(_):
    for sizes, arms in ((2, 8), 5), ((4, 64), 10), ((4, 4, 4, 4), 10):
        world = Kind({(0,): 0.3}, sizes, arms).draw(FIRST_SEED)
        policy = Ours(world, FIRST_SEED)
        play(world, policy, FIRST_SEED, 1_000_000, batch=25_000)
        median_ms = 1000 * np.median(repeat(policy.decide, number=1, repeat=100))
        print(f"{sizes} values, {arms} arms: {median_ms:.1f} ms a decision")


PARTS = {part.__name__: part for part in (thompson, peers, winners, time)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default all")
    parser.add_argument("--worlds", type=int, default=12, help="of each kind")
    parser.add_argument("--peer-worlds", type=int, default=6, help="of each kind, for `peers`")
    parser.add_argument("--runs", type=int, default=100, help="of each case, for `winners`")
    args = parser.parse_args()
    for part in args.parts or PARTS:
        PARTS[part](args)


if __name__ == "__main__":
    main()
