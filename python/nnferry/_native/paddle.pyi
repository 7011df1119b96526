def operators(legacy: bool) -> dict[str, str]:
    """The operators of the legacy format or of PIR, each with why it is refused, or with "" if it converts."""
