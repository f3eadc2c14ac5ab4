import os

import pytest


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for variable in [variable for variable in os.environ if variable.startswith("UCB_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.toml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
