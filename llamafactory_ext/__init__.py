"""The cold start as a LLaMA-Factory stage: `stage: hyrea`, with options under `hyrea:`.

`stage.py` is the way in. The method's own rules are in `hyrea_plugins.cold_start`.
"""
