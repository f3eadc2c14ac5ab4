"""The `ucb` command. `main` reads the arguments, and each subcommand has a function that takes the
settings and those arguments.
"""
