"""Benchmarks of `hyrea eval`."""
