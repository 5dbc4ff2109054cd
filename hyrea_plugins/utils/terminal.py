"""Makes text safe to print."""


def escape_control_characters(text: str, keep: str = "") -> str:
    """Escapes control characters but those in `keep`, so that data or a model's text cannot steer the terminal."""
    return "".join(char if char.isprintable() or char in keep else _escape(char) for char in text)


def _escape(char: str) -> str:
    return ascii(char)[1:-1]  # without the quotes
