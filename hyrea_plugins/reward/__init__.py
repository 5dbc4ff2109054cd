"""Answer extraction, grading and the GRPO reward.

`function.py` computes the reward, and asks `grader.py` whether a response is right. That finds the answers with
`answers.py`, rewrites them with `notation.py`, and tries `plain_verdict.py`. Any other pair goes through `pool.py` to a
subprocess, `worker.py`, which runs `verdict.py`. That takes both answers apart with `structure.py`, `choices.py` and
`units.py`, and compares the parts with `algebra.py`, `numerals.py` and `real_sets.py`.

A user's own grader takes the place of all that. See `user_grader.py`.
"""
