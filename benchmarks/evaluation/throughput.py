"""`hyrea eval` against the bare engine, on the same prompts and the same loaded model.

The bare engine returns text. Ours also hashes the weights, grades, traces 20 responses, stores all, and reports.
"""

import argparse
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.support.common import best_seconds
from hyrea_plugins.evaluation.benchmarks import load_benchmark
from hyrea_plugins.evaluation.engine import choose_dtype, start_engine
from hyrea_plugins.evaluation.model import EvaluatedModel
from hyrea_plugins.evaluation.names import ENGINES
from hyrea_plugins.evaluation.report import write_report
from hyrea_plugins.evaluation.runs import Evaluation, evaluate
from hyrea_plugins.evaluation.settings import Resources, Settings


def bare_vllm(engine: Any, subject: EvaluatedModel, questions: list[str], max_tokens: int) -> None:
    from vllm import SamplingParams

    engine.llm.reset_prefix_cache()
    prompts = [{"prompt_token_ids": prompt} for prompt in subject.prompts(questions)]
    engine.llm.generate(prompts, SamplingParams(temperature=0, max_tokens=max_tokens), use_tqdm=False)


def bare_transformers(engine: Any, subject: EvaluatedModel, questions: list[str], max_tokens: int) -> None:
    prompts = sorted(subject.prompts(questions), key=len, reverse=True)
    for first in range(0, len(prompts), 16):
        batch = subject.tokenizer.pad(
            {"input_ids": prompts[first : first + 16]}, padding_side="left", return_tensors="pt"
        )
        subject.tokenizer.batch_decode(
            engine.model.generate(**batch.to(engine.model.device), max_new_tokens=max_tokens)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("benchmark")
    parser.add_argument("--engine", choices=ENGINES, default="vllm")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    subject, benchmark = EvaluatedModel(options.model), load_benchmark(options.benchmark, limit=options.limit)
    questions = [problem.question for problem in benchmark.problems.values()]
    settings = Settings(options.engine, choose_dtype(None), max_tokens=options.max_tokens)
    engine = start_engine(
        subject, settings, Resources(), max(map(len, subject.prompts(questions))) + options.max_tokens
    )
    kept = SimpleNamespace(generate=engine.generate, close=lambda: None)

    def ours() -> None:
        vars(subject).pop("identity", None)
        with tempfile.TemporaryDirectory() as folder:
            evaluation = Evaluation([benchmark], [settings], Resources(), Path(folder), traced=20)
            write_report(Path(folder, "report.html"), evaluate("ours", subject, evaluation, lambda *_: kept), {})

    bare = bare_vllm if options.engine == "vllm" else bare_transformers
    bare(engine, subject, questions[:2], 4)
    jobs = {"bare": lambda: bare(engine, subject, questions, options.max_tokens), "ours": ours}
    seconds = best_seconds(jobs, options.repeats, warm_up=False)
    print(f"{len(questions)} responses: {seconds['bare'] / seconds['ours']:.2f} of the bare throughput ({seconds})")


if __name__ == "__main__":
    main()
