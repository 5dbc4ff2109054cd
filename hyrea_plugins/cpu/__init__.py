"""Runs the real frameworks, from their GPU wheels, on one machine with no GPU. Loaded only under HYREA_DEVICE=cpu."""
