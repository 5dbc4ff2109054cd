"""A task small enough for a CPU, and the pipeline that takes a tiny model through every stage on it."""
