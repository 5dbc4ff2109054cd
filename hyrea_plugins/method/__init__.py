"""The rules of HyRea, on torch and transformers alone. Read them in this order:

- `reference.py`: the input rule, which says what the model is fed at a `<latent>`.
- `decoding.py`: the decoding rule, which says when a token is sampled and when it is forced.
- `spec.py` and `markers.py`: the three marker tokens, and how a model gets them.
- `thinking.py`: which part of a response is thinking, for models that think inside tags.
- `replay.py`: how GRPO feeds a rollout's latents to the model that it trains.
"""
