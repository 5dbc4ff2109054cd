"""The speed of a cold start's data preparation, its entropy scoring and its whole command."""
