"""Measures a model as the paper's tables do."""
