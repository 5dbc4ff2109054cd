"""Answer extraction, grading and the GRPO score."""
