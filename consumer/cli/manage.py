"""`ucb apply`, `end`, `delete` and `reset`."""

from argparse import Namespace

from consumer.admin.admin import Admin
from consumer.errors import InputError
from consumer.settings import Settings, load_experiments
from consumer.topics import Layout


def apply(settings: Settings, arguments: Namespace) -> None:
    experiments = load_experiments(arguments.file)
    Admin.from_settings(settings).apply(experiments)
    for name, table in experiments.items():
        print(f"Declared {name!r} with {len(table['arms'])} arm{'s' * (len(table['arms']) > 1)}.")


def end(settings: Settings, arguments: Namespace) -> None:
    Admin.from_settings(settings).end(arguments.name, arguments.arm)
    served = "its leader" if arguments.arm is None else repr(arguments.arm)
    print(f"Ended {arguments.name!r}; it serves {served} from now on.")


def delete(settings: Settings, arguments: Namespace) -> None:
    Admin.from_settings(settings).delete(arguments.name)
    print(f"Deleted {arguments.name!r}.")


def reset(settings: Settings, arguments: Namespace) -> None:
    topics = ", ".join(Layout(settings.name).topics)
    if not arguments.yes:
        raise InputError(
            f"this deletes {topics} at {settings.bootstrap_servers[0]}, with every count and "
            "declaration in them; add --yes to go on"
        )
    if deleted := ", ".join(Admin.from_settings(settings).reset()):
        print(f"Deleted {deleted} and the workers' offsets. Apply your experiments again.")
    else:
        print(f"There are no topics of workers named {settings.name} to delete.")
