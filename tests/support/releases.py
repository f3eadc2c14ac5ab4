"""Earlier releases, from this repository's history."""

import subprocess
import sys
import tempfile
from pathlib import Path


def install(commit, config):
    """The release's `ucb` command. It stays in pytest's cache, with the code that it compiles.

    A release is pure Python, so its files are all there is to install, on today's libraries.
    """
    home = config.cache.mkdir("releases") / commit
    if not home.exists():
        store = subprocess.check_output(["git", "archive", commit, "consumer"], cwd=config.rootpath)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            unpacked = Path(scratch, commit)
            unpacked.mkdir()
            subprocess.run(["tar", "-x"], input=store, cwd=unpacked, check=True)
            unpacked.rename(home)
    python = "env", f"PYTHONPATH={home}", sys.executable, "-P"
    found = subprocess.check_output([*python, "-c", "import consumer; print(consumer.__file__)"])
    assert Path(found.decode().strip()).is_relative_to(home), "today's code would run instead"
    return *python, "-m", "consumer"
