"""Gives the tests in this folder the environment and the fixtures of those in tests/."""

from tests.conftest import checkpoint, no_stale_groups, plain_checkpoint, settings  # noqa: F401
