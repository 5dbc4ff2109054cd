"""The cold start as a LLaMA-Factory stage: `stage: hyrea`, with options under `hyrea:`."""
