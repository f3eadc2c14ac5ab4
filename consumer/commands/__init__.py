"""The subcommands of `ucb`. Each takes the settings and the parsed arguments."""
