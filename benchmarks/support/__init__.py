"""The models, recipes and timer that the benchmarks share."""
