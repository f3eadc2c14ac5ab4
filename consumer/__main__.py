"""Where `ucb` and `python -m consumer` start: the signals are held before anything is imported."""

from signal import SIGINT, SIGTERM

from consumer import signals


def main() -> int:
    signals.hold(SIGINT, SIGTERM)
    from consumer import cli

    return cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
