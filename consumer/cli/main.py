"""The `ucb` command. It imports only what the chosen subcommand needs, so that it starts fast."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from pathlib import Path

from consumer.cli import signals
from consumer.cli.terminal import printable
from consumer.errors import UcbError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    is_service = arguments.command in ("run", "serve")
    # To be stopped is a service's normal end. It takes the signals over once it has work to finish.
    signals.answer((lambda _: os._exit(0)) if is_service else signals.exit_at_once)
    _log_to_stderr(is_service)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal lacks
    try:
        settings = import_module("consumer.settings").load_settings(arguments.config)
        module, _, function = arguments.handler.rpartition(".")
        command = getattr(import_module(f"consumer.cli.{module}"), function)
        status: int | None = command(settings, arguments)
        sys.stdout.flush()
    except UcbError as error:
        print(f"ucb: {printable(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `ucb status | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status or 0


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="ucb",
        description="Upper-confidence-bound decisions from Kafka impression and click events.",
        epilog="Settings come from the --config file, and then from UCB_<KEY> variables.",
    )
    root.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    config_help = "a TOML file of settings (default: $UCB_CONFIG)"
    root.add_argument("--config", type=Path, metavar="FILE", help=config_help)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=f"{module}.{name}{'_' * iskeyword(name)}")
        command.add_argument(
            "--config", type=Path, metavar="FILE", default=argparse.SUPPRESS, help=config_help
        )
        return command

    add("run", "run", "run a worker, until SIGTERM or Ctrl-C")

    serve = add("serve", "serve", "choose arms for other languages, by OpenFeature's OFREP")
    serve.add_argument("--http", metavar="HOST:PORT", help="to listen on (default: 127.0.0.1:8016)")

    status = add("status", "status.command", "print the current decisions")
    status.add_argument("names", nargs="*", metavar="NAME", help="only these, in full")
    status.add_argument("--match", metavar="GLOB", help="only names like this, such as 'news-*'")
    state = status.add_mutually_exclusive_group()
    state.add_argument("--running", action="store_true", help="only those that have not ended")
    state.add_argument("--ended", action="store_true", help="only those that have ended")
    status.add_argument("--winner", action="store_true", help="only those that have a winner")
    form = status.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as a JSON list")
    form.add_argument("--csv", action="store_true", help="as CSV, with a row for each arm")

    apply = add("apply", "manage", "declare or change the experiments that a file names")
    apply.add_argument("file", type=Path, metavar="FILE", help="TOML, with [experiments.NAME]")
    apply.add_argument("--dry-run", action="store_true", help="only print what would change")

    declarations = add("declarations", "manage", "print declarations, as a file for `apply`")
    declarations.add_argument("names", nargs="*", metavar="NAME", help="(default: all running)")

    for name, summary in ("pause", "take an arm out of play"), ("resume", "put a paused arm back"):
        switch = add(name, "manage", summary)
        switch.add_argument("name", metavar="NAME")
        switch.add_argument("arm", metavar="ARM")

    end = add("end", "manage", "end experiments, and serve one arm from now on")
    end.add_argument("names", nargs="+", metavar="NAME")
    end.add_argument("--arm", metavar="A", help="the arm to serve (default: the leader)")

    delete = add("delete", "manage", "remove experiments' counts and their decisions")
    delete.add_argument("names", nargs="+", metavar="NAME")

    export = add("export", "transfer", "save declarations, endings and counts to a file")
    export.add_argument("file", type=Path, metavar="FILE", help="JSON; it is replaced")
    export.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")

    import_ = add("import", "transfer", "add the experiments and counts of a file, once")
    import_.add_argument("file", type=Path, metavar="FILE", help="JSON, as `export` writes it")
    import_.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")
    import_.add_argument("--recount", action="store_true", help="leave running counts out")
    import_.add_argument("--dry-run", action="store_true", help="only print what would be added")

    reset = add("reset", "manage", "delete the workers' topics and offsets, to count afresh")
    reset.add_argument("--yes", action="store_true", help="do it; otherwise only say what goes")

    check = add(
        "check", "check.command", "sample the input and say what is wrong with it; writes nothing"
    )
    check.add_argument("--records", default="100000", metavar="N", help="per topic (%(default)s)")

    topics = add("topics", "topics", "print the topics, configs and ACLs that are needed")
    topics.add_argument("--json", action="store_true", help="as a JSON object")
    return root


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("ucb-stream", import_module("importlib.metadata").version("ucb-stream"))
        parser.exit()


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))  # names come from events


def _log_to_stderr(is_service: bool) -> None:
    layout = "%(asctime)s %(levelname)-7s %(message)s" if is_service else "ucb: %(message)s"
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # It logs every retry as an error. What matters reaches us as an exception.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
