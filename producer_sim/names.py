"""Names come from users' files, and may hold control codes."""


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
