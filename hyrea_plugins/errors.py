"""The one exception that users are meant to read."""


class HyReaError(ValueError):
    """An input, option or version that HyRea cannot work with. The message gives the cause and the remedy."""
