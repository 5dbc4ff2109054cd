"""Declares the options of `hyrea eval`, `hyrea report` and `hyrea inspect`. It imports little, for a quick `--help`."""

from argparse import ArgumentParser
from pathlib import Path

from ..utils.argument_types import bounded_number
from .catalog import DEFAULT_BENCHMARKS, HUB_BENCHMARKS
from .settings import (
    ENGINES,
    MODES,
    SAMPLES_TEMPERATURE,
    THINKING_MAX_TOKENS,
    Resources,
    Settings,
    SoftThinkingSettings,
)

_DEFAULT_OUTPUT = Path("outputs/eval")
_MODES_HELP = "hybrid; explicit bans spans; zeros and placeholder replace each latent; soft is Soft Thinking"


def add_eval_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a folder or a hub id; LABEL=MODEL names its row")
    parser.add_argument(
        "-b",
        "--benchmark",
        action="append",
        help=f"may be repeated: {', '.join(HUB_BENCHMARKS)}; NAME=PATH for a local copy; or your own file "
        f"(default: {', '.join(DEFAULT_BENCHMARKS)})",
    )
    parser.add_argument(
        "-m", "--mode", action="append", choices=MODES, metavar="MODE", help=f"may be repeated: {_MODES_HELP}"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=_DEFAULT_OUTPUT, help="a run resumes here (default: %(default)s)"
    )
    parser.add_argument("--question-key", metavar="COLUMN", help="your file's question column, if its name is unusual")
    parser.add_argument("--answer-key", metavar="COLUMN", help="your file's answer column, if its name is unusual")
    parser.add_argument(
        "--limit", type=bounded_number(int, 1), metavar="N", help="take only each benchmark's first N problems"
    )
    parser.add_argument(
        "--browse",
        type=bounded_number(int, 0),
        default=20,
        metavar="N",
        help="responses of each run to trace (default: %(default)s)",
    )
    parser.add_argument(
        "--samples",
        type=bounded_number(int, 1, 4096),
        default=1,
        metavar="K",
        help="responses to each problem, for avg@K and pass@K (default: %(default)s)",
    )
    parser.add_argument(
        "--time", action="store_true", help="also measure responses per second and latency, on responses of their own"
    )
    parser.add_argument(
        "--grader", metavar="FILE:FUNCTION", help="your own grader, as in GRPO's hyrea.grader (default: ours, for math)"
    )
    parser.add_argument(
        "--grader-seconds",
        type=bounded_number(float, 0.01, 3600),
        metavar="S",
        help="the CPU time that --grader may take for one response (default: as in GRPO)",
    )
    _add_rewards_argument(parser)
    _add_decoding_arguments(parser)
    _add_engine_arguments(parser, default_engine=None)


def add_report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=_DEFAULT_OUTPUT, help="default: %(default)s")
    parser.add_argument("--grader", metavar="FILE:FUNCTION", help="grade its runs again if it has been edited")
    _add_rewards_argument(parser)


def add_inspect_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("question")
    parser.add_argument("-m", "--mode", choices=MODES, default="hybrid", metavar="MODE", help=_MODES_HELP)
    _add_decoding_arguments(parser)
    _add_engine_arguments(parser, default_engine="transformers")


def _add_rewards_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--rewards",
        type=Path,
        action="append",
        default=[],
        metavar="LOG",
        help="a GRPO trainer's file log, whose rewards the report plots; repeat it for a resumed run's logs, in order",
    )


def _add_decoding_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("decoding")
    group.add_argument(
        "--max-tokens",
        type=bounded_number(int, 1, 1 << 20),
        metavar="N",
        help=f"the length limit of a response (default: {Settings.max_tokens}, or up to {THINKING_MAX_TOKENS} for a "
        "model that thinks in tags)",
    )
    group.add_argument(
        "--temperature",
        type=bounded_number(float, 0, 2),
        metavar="T",
        help=f"0 is greedy (default: 0, or {SAMPLES_TEMPERATURE} for several samples)",
    )
    group.add_argument(
        "--top-p",
        type=bounded_number(float, 0.001, 1),
        default=Settings.top_p,
        metavar="P",
        help="for sampling (default: %(default)g)",
    )
    group.add_argument(
        "--seed",
        type=bounded_number(int, 0),
        default=Settings.seed,
        metavar="N",
        help="for sampling, and for shuffling choices (default: %(default)s)",
    )
    group.add_argument(
        "--system",
        metavar="TEXT",
        help="default: a HyRea checkpoint's own message, or else one that asks for a box if the grader is ours",
    )
    group.add_argument(
        "--thinking-tags", nargs=2, metavar=("OPENING", "CLOSING"), help="if the model thinks in unusual tags"
    )
    group.add_argument(
        "--soft-top-n",
        type=bounded_number(int, 1, 30),
        default=SoftThinkingSettings.top_n,
        metavar="N",
        help="how many tokens Soft Thinking mixes (default: %(default)s)",
    )
    group.add_argument(
        "--soft-entropy",
        type=bounded_number(float, 0),
        default=SoftThinkingSettings.entropy,
        metavar="NATS",
        help="Soft Thinking's Cold Stop counts the steps whose entropy is below this (default: %(default)g)",
    )
    group.add_argument(
        "--soft-steps",
        type=bounded_number(int, 1),
        default=SoftThinkingSettings.steps,
        metavar="N",
        help="Cold Stop ends the thinking after this many such steps in a row (default: %(default)s)",
    )


def _add_engine_arguments(parser: ArgumentParser, default_engine: str | None) -> None:
    group = parser.add_argument_group("engine")
    group.add_argument(
        "--engine", choices=ENGINES, default=default_engine, help=f"default: {default_engine or 'vllm, if it can run'}"
    )
    group.add_argument(
        "--dtype", choices=("bfloat16", "float16", "float32"), help="default: bfloat16 on a GPU, or else float32"
    )
    group.add_argument(
        "--tensor-parallel-size",
        type=bounded_number(int, 1),
        default=Resources.tensor_parallel_size,
        metavar="GPUS",
        help="for vLLM (default: %(default)s)",
    )
    group.add_argument(
        "--gpu-memory-utilization",
        type=bounded_number(float, 0.01, 1),
        default=Resources.gpu_memory_utilization,
        metavar="SHARE",
        help="for vLLM (default: %(default)g)",
    )
    group.add_argument(
        "--batch-size", type=bounded_number(int, 1), metavar="N", help="default: vLLM's own, or 16 on transformers"
    )
