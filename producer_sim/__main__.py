"""Where `ucb-sim` starts: the signals are held before anything is imported."""

from signal import SIGHUP, SIGINT, SIGTERM

from consumer.cli import signals


def main() -> int:
    signals.hold(SIGINT, SIGTERM, SIGHUP)
    from producer_sim import cli

    return cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
