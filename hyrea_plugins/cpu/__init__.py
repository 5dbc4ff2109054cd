"""Runs the real frameworks, from their GPU wheels, on one machine with no GPU. Loaded only under HYREA_DEVICE=cpu.

`environment.py` sets environment variables at start-up, and `patches.py` lists what the other modules replace.
"""
