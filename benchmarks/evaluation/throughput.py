"""Times `hyrea eval` against the bare engine, on the same prompts and the same loaded model.

The bare engine only returns text. Ours also hashes the weights, grades, traces 20 responses, stores all of them and
writes the report. From the repository's root: python -m benchmarks.evaluation.throughput MODEL BENCHMARK
"""

import argparse
import tempfile
from pathlib import Path
from types import SimpleNamespace

from benchmarks.support.timing import best_seconds
from hyrea_plugins.evaluation.benchmarks import Benchmark, load_benchmark
from hyrea_plugins.evaluation.engine import Engine
from hyrea_plugins.evaluation.engine_factory import TRANSFORMERS_BATCH_SIZE, default_dtype, start_engine
from hyrea_plugins.evaluation.model import EvaluatedModel
from hyrea_plugins.evaluation.plans import Evaluation
from hyrea_plugins.evaluation.report import write_report
from hyrea_plugins.evaluation.runner import evaluate
from hyrea_plugins.evaluation.settings import ENGINES, Resources, Settings
from hyrea_plugins.evaluation.transformers_engine import TransformersEngine
from hyrea_plugins.evaluation.vllm_engine import VllmEngine

TRACES = 20  # the default of `--browse`


def run_bare_vllm(engine: VllmEngine, model: EvaluatedModel, questions: list[str], max_tokens: int) -> None:
    from vllm import SamplingParams

    engine.llm.reset_prefix_cache()
    prompts = [{"prompt_token_ids": prompt_ids} for prompt_ids in model.encode_prompts(questions)]
    engine.llm.generate(prompts, SamplingParams(temperature=0, max_tokens=max_tokens), use_tqdm=False)


def run_bare_transformers(
    engine: TransformersEngine, model: EvaluatedModel, questions: list[str], max_tokens: int
) -> None:
    prompts = sorted(model.encode_prompts(questions), key=len, reverse=True)
    for start in range(0, len(prompts), TRANSFORMERS_BATCH_SIZE):
        batch_prompts = prompts[start : start + TRANSFORMERS_BATCH_SIZE]
        batch = model.tokenizer.pad({"input_ids": batch_prompts}, padding_side="left", return_tensors="pt")
        sequences = engine.hf_model.generate(**batch.to(engine.hf_model.device), max_new_tokens=max_tokens)
        model.tokenizer.batch_decode(sequences)


def run_ours(engine: Engine, model: EvaluatedModel, benchmark: Benchmark, settings: Settings) -> None:
    """All that `hyrea eval` does, except to load the model and to free it."""
    vars(model).pop("identity", None)  # the weights' hash is cached there, and each repeat must pay for it
    never_closed = SimpleNamespace(generate=engine.generate, close=lambda: None)
    with tempfile.TemporaryDirectory() as folder:
        evaluation = Evaluation([benchmark], [settings], Resources(), Path(folder), traces_per_run=TRACES)
        runs = evaluate("ours", model, evaluation, start=lambda *_: never_closed)
        write_report(Path(folder, "report.html"), runs, curves={})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("benchmark")
    parser.add_argument("--engine", choices=ENGINES, default="vllm")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    model = EvaluatedModel(options.model)
    benchmark = load_benchmark(options.benchmark, limit=options.limit)
    questions = [problem.question for problem in benchmark.problems.values()]
    settings = Settings(options.engine, default_dtype(), max_tokens=options.max_tokens)
    longest_prompt = max(map(len, model.encode_prompts(questions)))
    engine = start_engine(model, settings, Resources(), longest_prompt + options.max_tokens)

    run_bare = run_bare_vllm if options.engine == "vllm" else run_bare_transformers
    run_bare(engine, model, questions[:2], max_tokens=4)  # the warm-up
    jobs = {
        "bare": lambda: run_bare(engine, model, questions, options.max_tokens),
        "ours": lambda: run_ours(engine, model, benchmark, settings),
    }
    seconds = best_seconds(jobs, options.repeats, warm_up=False)
    print(f"{len(questions)} responses: {seconds['bare'] / seconds['ours']:.2f} of the bare throughput ({seconds})")


if __name__ == "__main__":
    main()
