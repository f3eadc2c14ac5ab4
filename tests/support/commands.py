"""`ucb` commands, as processes."""

import subprocess
import sys

from tests.support.workers import TIMEOUT_S, environment


def ucb(job, *arguments):
    """The exit status and all that it printed, under the settings of the job's workers."""
    finished = subprocess.run(
        [sys.executable, "-m", "consumer", *map(str, arguments)],
        env=environment(job.address, job.name, shards=2),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_S,
    )
    return finished.returncode, finished.stdout
