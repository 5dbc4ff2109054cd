"""The options of `hyrea eval`, `hyrea report` and `hyrea inspect`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ..utils.argument_types import bounded_number
from .names import ENGINES, HUB, MODES, TABLE_1
from .settings import Resources, Settings, SoftThinking

_MODES = "hybrid; explicit bans spans; zeros and placeholder replace each latent; soft is Soft Thinking"


def add_eval(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a folder or a hub id; LABEL=MODEL names its row")
    names = f"{', '.join(HUB)}; NAME=PATH for a local copy; or your own file (default: {', '.join(TABLE_1)})"
    add("-b", "--benchmark", action="append", help=f"may be repeated: {names}")
    add("-m", "--mode", action="append", choices=MODES, metavar="MODE", help=f"may be repeated: {_MODES}")
    add("-o", "--output", type=Path, default=Path("outputs/eval"), help="a run resumes here (default: %(default)s)")
    add("--question-key", metavar="COLUMN", help="in your own file, if it has no usual name")
    add("--answer-key", metavar="COLUMN", help="likewise")
    add("--limit", type=bounded_number(int, 1), metavar="N", help="take only each benchmark's first N problems")
    add(
        "--browse",
        type=bounded_number(int, 0),
        default=20,
        metavar="N",
        help="responses of each run to trace (default: 20)",
    )
    _add_rewards(parser)
    _add_decoding(parser)
    _add_engine(parser, default=None)


def add_report(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("outputs/eval"), help="default: %(default)s")
    _add_rewards(parser)


def add_inspect(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("question")
    parser.add_argument("-m", "--mode", choices=MODES, default="hybrid", metavar="MODE", help=_MODES)
    _add_decoding(parser)
    _add_engine(parser, default="transformers")


def _add_rewards(parser: ArgumentParser) -> None:
    about = "a GRPO trainer's file log, whose rewards the report plots; repeat it for a resumed run's logs, in order"
    parser.add_argument("--rewards", type=Path, action="append", default=[], metavar="LOG", help=about)


def _add_decoding(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("decoding").add_argument
    add("--max-tokens", **_number("N", Settings.max_tokens, (1, 1 << 20), "in a response"))
    add("--temperature", **_number("T", Settings.temperature, (0, 2), "0 is greedy"))
    add("--top-p", **_number("P", Settings.top_p, (0.001, 1), "for sampling"))
    add("--seed", **_number("N", Settings.seed, (0,), "for sampling, and for shuffling choices"))
    add("--system", metavar="TEXT", help="default: a HyRea checkpoint's own message, or else one that asks for a box")
    add("--soft-top-n", **_number("N", SoftThinking.top_n, (1, 30), "tokens in a mix"))
    add("--soft-entropy", **_number("NATS", SoftThinking.entropy, (0,), "Cold Stop's bound"))
    add("--soft-steps", **_number("N", SoftThinking.steps, (1,), "and its steps in a row"))


def _add_engine(parser: ArgumentParser, default: str | None) -> None:
    add = parser.add_argument_group("engine").add_argument
    add("--engine", choices=ENGINES, default=default, help=f"default: {default or 'vllm, if it can run'}")
    add("--dtype", choices=("bfloat16", "float16", "float32"), help="default: bfloat16 on a GPU, or else float32")
    add("--tensor-parallel-size", **_number("GPUS", Resources.tensor_parallel_size, (1,), "for vLLM"))
    add("--gpu-memory-utilization", **_number("SHARE", Resources.gpu_memory_utilization, (0.01, 1), "likewise"))
    add("--batch-size", type=bounded_number(int, 1), metavar="N", help="default: vLLM's own, or 16 on transformers")


def _number(metavar: str, default: float, limits: tuple[float, ...], about: str) -> dict[str, Any]:
    kind = bounded_number(type(default), *limits)
    return {"type": kind, "default": default, "metavar": metavar, "help": f"{about} (default: {default:g})"}
