"""Text that is safe to print."""


def escape_control_characters(text: str, keep: str = "") -> str:
    """Escapes control characters but those in `keep`, so that data or a model's text cannot steer the terminal."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)
