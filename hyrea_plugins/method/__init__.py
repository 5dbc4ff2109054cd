"""The rules of HyRea, on torch and transformers alone. Start with `reference.py`."""
