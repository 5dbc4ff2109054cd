"""Fast and exact ways to run a model on a batch that has latents. `interface.py` says what they have in common."""
