"""Child processes that cannot outlive this one, and ports for them to listen on."""

import random
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"

# Below the range from which Linux and macOS number outgoing connections, so that no client takes
# a port while its server restarts.
_unused_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


class Child:
    """A process that is killed when this one ends, even by SIGKILL.

    It shares a process group with a shell that reads a pipe from us and, when the pipe closes,
    kills the group. Being a group of its own, it gets no Ctrl-C: its owner stops it in good order.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.log = log
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP; read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                process_group=self._tether.pid,
            )

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def stop(self, timeout_s: float = 20) -> int:
        """Send SIGTERM, then SIGKILL if need be. Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return self.kill()
        finally:
            self.kill()

    def kill(self) -> int:
        self.process.kill()
        self._tether.communicate()
        return self.process.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace")


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def port_answers(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port() -> int:
    """A port that nothing listens on and that this process has not handed out before."""
    return next(filter(port_is_free, _unused_ports))
