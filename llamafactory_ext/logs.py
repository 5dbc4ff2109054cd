"""The cold start's logger, which writes in LLaMA-Factory's format."""

from llamafactory.extras.logging import get_logger

logger = get_logger("llamafactory.hyrea")
