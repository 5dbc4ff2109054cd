"""Makes transformers and PEFT decode, save and load HyRea models."""
