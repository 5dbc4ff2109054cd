"""Which runs one `hyrea eval` command makes for a model, and where each is stored."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..reward.user_grader import UserGrader
from .benchmarks import Benchmark
from .engine import Request
from .grading import Grading, describe_user_grader
from .model import EvaluatedModel
from .results import Key
from .settings import Resources, Settings
from .store import run_folder


@dataclass(frozen=True)
class Evaluation:
    """What one `hyrea eval` command asks of a model."""

    benchmarks: Sequence[Benchmark]
    settings_per_mode: Sequence[Settings]
    resources: Resources
    output: Path
    traces_per_run: int
    samples: int = 1  # responses to each problem
    user_grader: UserGrader | None = None
    is_timed: bool = False


@dataclass(frozen=True)
class RunPlan:
    """One model on one benchmark in one mode."""

    label: str  # of its row in the results table
    model: EvaluatedModel
    benchmark: Benchmark
    prompts: list[list[int]]  # one for each of the benchmark's problems
    settings: Settings
    evaluation: Evaluation

    @property
    def grading(self) -> Grading:
        return Grading(self.evaluation.user_grader, self.benchmark.columns)

    def folder(self) -> Path:
        """The run's folder, named by a hash of what it is asked. Stored runs resume only if that hash holds."""
        user_grader = self.evaluation.user_grader
        identity: list[object] = [
            self.model.identity,
            self._settings_and_versions(),
            self.prompts,
            self.benchmark.problems,
            self.benchmark.is_multiple_choice,
        ]
        # What format 1 could not have is added only where it is used, so that a run of that format keeps its hash.
        if self.evaluation.samples > 1:
            identity.append({"samples": self.evaluation.samples})
        if self.model.thinking_tags:
            identity.append({"thinking_tags": self.model.thinking_tags})
        if user_grader is not None:
            identity.append({"user_grader": user_grader.name, "columns": self.benchmark.columns})
        return run_folder(self.evaluation.output, f"{self.label} {Path(self.benchmark.name).name}", identity)

    def summary(self) -> dict[str, Any]:
        """The content of the run's summary.json, until the metrics are added."""
        user_grader = self.evaluation.user_grader
        (prompt_template,) = self.model.encode_prompts(["{question}"])
        return {
            "label": self.label,
            "evaluated_at": datetime.now(timezone.utc).isoformat(),
            "model": {"name": self.model.name, **self.model.identity},
            "benchmark": {"name": self.benchmark.name, "source": self.benchmark.source, "problems": len(self.prompts)},
            "prompt": self.model.decode(prompt_template),
            **self._settings_and_versions(),
            "resources": asdict(self.evaluation.resources),
            "samples": self.evaluation.samples,
            "thinking_tags": self.model.thinking_tags,
            "user_grader": describe_user_grader(user_grader) if user_grader else None,
        }

    def requests(self) -> dict[Key, Request]:
        """A request for each response of the finished run. The first problems' first samples are traced."""
        requests = {}
        for index, (row, prompt_ids) in enumerate(zip(self.benchmark.problems, self.prompts, strict=True)):
            max_tokens = self.model.response_limit(prompt_ids, self.settings.max_tokens)
            for sample in range(1, self.evaluation.samples + 1):
                key = Key(row, sample)
                is_traced = sample == 1 and index < self.evaluation.traces_per_run
                requests[key] = Request(prompt_ids, max_tokens, self._seed_for(key), is_traced)
        return requests

    def _seed_for(self, key: Key) -> int:
        numbers = [self.settings.seed, key.row] if key.sample == 1 else [self.settings.seed, *key]
        return zlib.crc32(" ".join(map(str, numbers)).encode())

    def _settings_and_versions(self) -> dict[str, Any]:
        packages = ["hyrea-plugins", "math-verify", "torch", "transformers", self.settings.engine]
        return {"settings": asdict(self.settings), "versions": {package: version(package) for package in packages}}


def plan_runs(label: str, model: EvaluatedModel, evaluation: Evaluation) -> list[RunPlan]:
    prompts_per_benchmark = []
    for benchmark in evaluation.benchmarks:
        questions = [problem.question for problem in benchmark.problems.values()]
        prompts_per_benchmark.append(model.encode_prompts(questions))

    plans = []
    for settings in _distinct_settings(model, evaluation.settings_per_mode):
        run_label = _label_with_mode(label, model, settings)
        for benchmark, prompts in zip(evaluation.benchmarks, prompts_per_benchmark, strict=True):
            plans.append(RunPlan(run_label, model, benchmark, prompts, settings, evaluation))
    return plans


def _distinct_settings(model: EvaluatedModel, settings_per_mode: Sequence[Settings]) -> Sequence[Settings]:
    """A plain model has no spans, so for it all the modes that differ only in their spans become `explicit`."""
    if model.spec is not None:
        return settings_per_mode
    merged = [settings if settings.soft else replace(settings, mode="explicit") for settings in settings_per_mode]
    return list(dict.fromkeys(merged))


def _label_with_mode(label: str, model: EvaluatedModel, settings: Settings) -> str:
    default_mode = "hybrid" if model.spec else "explicit"
    if settings.mode == default_mode:
        return label
    mode_name = "Soft Thinking" if settings.soft else settings.mode
    return f"{label} ({mode_name})"
