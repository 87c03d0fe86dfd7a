"""Text from rows, on its way to a terminal."""


def printable(text: str) -> str:
    """Row data must not start a new line, or steer the terminal."""
    return text if text and text.isprintable() and text == text.strip() else repr(text)
