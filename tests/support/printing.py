"""Running a `ucb-sim` command in this process."""

import argparse


def printed(command, capsys, *words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    assert command.run(parser.parse_args(map(str, words))) == 0
    return capsys.readouterr().out
