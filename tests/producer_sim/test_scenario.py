import pytest

from consumer import UcbError
from producer_sim.scenario import Arm, Scenario, load_scenario


def load(tmp_path, text):
    path = tmp_path / "shop.toml"
    path.write_bytes(text.encode())
    return load_scenario(path)


def test_a_file_as_windows_saves_it(tmp_path):
    lines = ['\ufeffdelay_median = "2s"', "[declare]", "holdout = 0.1", "[arms]", "a = 0.1"]
    lines += ['b = { rate = 0.2, drift = { "2m" = 0, "1m" = 0.3 } }', "c = { ratings = [1, 3] }"]
    scenario = load(tmp_path, "\r\n".join(lines))
    drift = ((60_000, 0.3), (120_000, 0))
    arms = Arm("a", 0.1), Arm("b", 0.2, drift), Arm("c", ratings=(0.25, 0.75))
    assert scenario == Scenario("shop", arms, delay_median_ms=2_000, declare={"holdout": 0.1})
    assert scenario.declaration() == {"arms": ["a", "b", "c"], "holdout": 0.1}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "has no arms"),
        ("[arms]\na = 5", "'a': must be a number from 0 to 1"),
        ("[arms]\na = nan", "'a': must be a number from 0 to 1"),
        ("[arms]\na = { rat = 0.1 }", "did you mean 'rate'"),
        ("[arms]\na = {}", "needs a rate"),
        ("[arms]\na = { ratings = [0, 0] }", "must list the shares"),
        ("[arms]\na = { ratings = [1], mean = 2 }", "but not both"),
        ("[arms]\na = 0.1\nduplicates = 0.01", "'duplicates' belongs above the first"),
        ("delay_median = 30\n[arms]\na = 0.1", "give a unit"),
        ("click_above = 3\n[arms]\na = 0.1", "needs ratings"),
        ("[declare]\nhold_out = 0.1\n[arms]\na = 0.1", "did you mean 'holdout'"),
        ("[declare]\nholdout = 5\n[arms]\na = 0.1", "holdout: must be a number"),
        ("[attributes]\nos = ['ios']\n[arms]\na = 0.1", "a number for each value"),
        ("[attributes]\nos.ios = 0\n[arms]\na = 0.1", "above 0"),
        ("[arms]\na = { rate = 0.1, factors.os.ios = 2 }", "unknown attribute 'os'"),
        ("[attributes]\nos.ios = 1\n[arms]\na = { rate = 1, factors.os.iOS = 2 }", "mean 'ios'"),
        ("refunds = 0.1\n[arms]\na = { ratings = [1] }", "cannot go with ratings"),
        ("[arms]\na = 0,1", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, complaint):
    with pytest.raises(UcbError, match=f"shop.toml.*{complaint}"):
        load(tmp_path, text)


def test_an_unknown_scenario_lists_the_shipped_ones():
    with pytest.raises(UcbError, match="film-genres, offers, ten-ads"):
        load_scenario("ten_ads")
