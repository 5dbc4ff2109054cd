"""Measures a model as the paper's tables do: `hyrea eval`, `hyrea report` and `hyrea inspect`.

Start at `commands.py`. It loads `benchmarks.py`, has `runner.py` generate the responses that `store.py` does not hold
yet, scores them with `grading.py`, and shows them through `results_table.py` and `report.py`.
"""
