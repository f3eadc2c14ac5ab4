"""Where `ucb` and `python -m consumer` start: the signals are held before anything is imported."""

from signal import SIGINT, SIGTERM

from consumer.cli import signals


def main() -> int:
    signals.hold(SIGINT, SIGTERM)
    from consumer.cli.main import main as run_command

    return run_command()


if __name__ == "__main__":
    raise SystemExit(main())
