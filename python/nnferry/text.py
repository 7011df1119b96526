"""Text from a model or a framework, fit for a message."""


def printable(text: str) -> str:
    """Made safe for one line of a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def one_line(error: BaseException | str) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
