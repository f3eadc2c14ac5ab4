import numpy as np
import pytest

from consumer import InputError, load_experiments
from consumer.core.experiment import Declaration
from consumer.core.limits import MAX_ARMS
from consumer.settings import declaration


def test_a_file_declares_several_experiments(saved):
    path = saved("""
        [experiments.banner]
        arms = ["a", 3]

        [experiments."home.hero"]
        arms = ["é", "b"]
        policy = "ucb1"
        exploration = 2
        window = "1m"
        min_weight = 0.5
        half_life = "1d"
        holdout = 0.1
    """)
    assert {name: declaration(name, t) for name, t in load_experiments(path).items()} == {
        "banner": Declaration(("a", "3")),
        "home.hero": Declaration(("é", "b"), "ucb1", 2.0, 60_000, 0.5, 86_400_000, 0.1),
    }


@pytest.mark.parametrize("arms", [range(2), (0, "1"), np.arange(2)])
def test_python_may_give_arms_in_any_collection(arms):
    assert declaration("x", {"arms": arms, "window": None}) == Declaration(("0", "1"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "has no arms"),
        ({"arms": []}, "from 1 to 1,000 arms"),
        ({"arms": range(MAX_ARMS + 1)}, "not 1,001"),
        ({"arms": "a,b"}, "must be a list"),
        ({"arms": [3, "3"]}, "'3' is listed 2 times"),
        ({"arms": ["a", ""]}, "is not a name"),
        ({"arms": [1.5]}, "is not a name"),
        ({"arms": [True]}, "is not a name"),
        ({"arms": ["\ud800"]}, "not valid Unicode"),
        ({"arms": ["é" * 257]}, "longer than 512 bytes"),
        ({"arms": ["a", "b"], "min_weight": 0.51}, "at most 1/2"),
        ({"arms": ["a"], "holdout": 5}, "holdout: must be a number from 0 to 0.99"),
        ({"arms": ["a"], "halflife": "1d"}, "did you mean 'half_life'"),
    ],
)
def test_a_bad_table_names_its_experiment(table, message):
    with pytest.raises(InputError, match=f"experiment 'x': .*{message}"):
        declaration("x", table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "declares nothing"),
        ('[experiment.banner]\narms = ["a"]', "'experiment' is not under"),
        ('[experiments]\narms = ["a"]', "'arms' is not under"),
        ('[[experiments]]\narms = ["a"]', "declares nothing"),
        ('[experiments.home.hero]\narms = ["a"]', "use quotes"),
        ('[experiments.a]\narms = ["a"]\n[experiments.a]\narms = ["b"]', "not valid TOML"),
    ],
)
def test_a_misshapen_file_is_explained(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_experiments(saved(content))
