"""The manual's pages on settings say what the code does."""

import re
from pathlib import Path

import pytest

from consumer import Settings, load_experiments, load_settings
from consumer.settings import experiments, fields, kafka, worker

DOCS = Path(__file__).parents[3] / "docs"


def section(page, heading):
    return (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def defaults(text):
    """{key: its default as written, or None}"""
    rows = re.findall(r"^\| `(\w+)` \| (?:`(.+?)`|[^|]+) \|", text, re.M)
    return {key: default or None for key, default in rows}


def plain_keys(readers):
    return {key for key, reader in readers.items() if not isinstance(reader, dict)}


def test_every_key_is_listed_with_its_default(monkeypatch):
    documented = defaults(section("settings.md", "Keys"))
    assert documented.keys() == plain_keys(worker.KEYS) - {"goals"}
    for key, default in documented.items():
        assert default or not getattr(Settings(), key)
        monkeypatch.setenv(f"UCB_{key.upper()}", default or "")
    assert load_settings() == Settings()


def test_every_field_is_listed_with_its_default(monkeypatch):
    documented = defaults(section("settings.md", "`[fields]`"))
    assert documented.keys() == plain_keys(fields.KEYS) - {"context"}
    for key, default in documented.items():
        monkeypatch.setenv(f"UCB_FIELDS_{key.upper()}", default or "")
    assert vars(load_settings().fields) == vars(Settings().fields) | {"typed": True}


def test_every_kafka_option_is_listed_as_taken_or_refused():
    taken, refused = section("settings.md", "`[kafka]`").split("| refused")
    assert set(re.findall(r"`(\w+)`", refused)) == set(kafka.REFUSED.split())
    assert set(re.findall(r"`(\w+)`", taken)) == kafka.KEYS.keys() - kafka.REFUSED.split()


def test_every_key_of_the_registry_is_listed():
    rows = section("settings.md", "`[schema_registry]`").split("|---|---|")[1]
    assert set(re.findall(r"`(\w+)`", rows)) == worker.KEYS["schema_registry"].keys()


def test_every_key_of_an_experiment_is_listed():
    assert defaults(section("experiments.md", "Declaring")).keys() == experiments.KEYS.keys()


def snippets(*pages):
    texts = [(DOCS / page).read_text() for page in pages]
    return [code for text in texts for code in re.findall(r"```toml\n(.*?)```", text, re.S)]


@pytest.mark.parametrize("snippet", snippets("settings.md", "security.md", "experiments.md"))
def test_every_example_file_loads(saved, snippet):
    saved("secret", "password.txt")
    if "[experiments." in snippet:
        assert load_experiments(saved(snippet))
    else:
        assert load_settings(saved(snippet)) != Settings()
