from os import PathLike

def readable_operators() -> list[list[str]]:
    """The MXNet operators that can be read: for each, its name and then its aliases."""

def input_names(symbol: str | PathLike[str], weights: str | PathLike[str]) -> list[str]:
    """The variables that the heads depend on, and that are neither in the params nor labels."""

def declared_interface(
    model: str | PathLike[str],
) -> tuple[list[tuple[str, list[int], int]], list[tuple[str, list[int], int]]]:
    """The name, sizes (0 where free) and ONNX type number of each input and of each output, as the file declares."""
