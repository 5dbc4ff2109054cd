"""Benchmarks of the grader."""
