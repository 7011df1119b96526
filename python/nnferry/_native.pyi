from os import PathLike

def version() -> str: ...
def export(
    source: str | PathLike[str],
    out: str | PathLike[str],
    to: str | None,
    inputs: list[str],
    outputs: list[str],
    force: bool,
    /,
) -> None: ...
def inspect(source: str | PathLike[str], to: str | None, inputs: list[str], outputs: list[str], /) -> str: ...
