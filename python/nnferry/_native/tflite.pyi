def operators() -> list[str]:
    """The names of those that convert."""
