"""Answer extraction, grading and the GRPO reward.

`function.py` computes the reward, and asks `grader.py` whether a response is right. That finds the answers with
`answers.py`, rewrites them with `notation.py`, and tries `plain_verdict.py`. What takes algebra goes through `pool.py`
to a subprocess, `worker.py`, which runs `verdict.py`: math-verify, with the `corrections.py` that it needs.
"""
