"""The worker's only sources of time and chance, so that a simulation can stand in for them."""

import secrets
import time


class Clock:
    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def elapsed_s(self) -> float:
        return time.monotonic()

    def cpu_s(self) -> float:
        """Of the calling thread."""
        return time.thread_time()

    def nonce(self) -> str:
        return secrets.token_hex(8)
