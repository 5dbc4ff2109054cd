"""The scripts behind docs/speed.md and docs/results.md. Run them from the root: `python -m benchmarks.FOLDER.NAME`."""
