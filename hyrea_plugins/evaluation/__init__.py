"""Measures a model as the paper's tables do: `hyrea eval`, `hyrea report` and `hyrea inspect`.

Start at `commands.py`. It loads `benchmarks.py`, has `runner.py` generate and grade the responses that `store.py` does
not hold yet, and shows them through `results_table.py` and `report.py`.
"""
