"""`python -m consumer` is the `ucb` command."""

from consumer.cli import main

raise SystemExit(main())
