"""The options of `hyrea eval`, `hyrea report` and `hyrea inspect`."""

from argparse import ArgumentParser
from pathlib import Path

from ..arguments import number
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
    add("--limit", type=number(int, 1), metavar="N", help="take only each benchmark's first N problems")
    add("--browse", type=number(int, 0), default=20, metavar="N", help="responses of each run to trace (default: 20)")
    _add_rewards(parser)
    _add_decoding(parser, engine=None)


def add_report(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("outputs/eval"), help="default: %(default)s")
    _add_rewards(parser)


def add_inspect(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("question")
    parser.add_argument("-m", "--mode", choices=MODES, default="hybrid", metavar="MODE", help=_MODES)
    _add_decoding(parser, engine="transformers")


def _add_rewards(parser: ArgumentParser) -> None:
    about = "a GRPO trainer's file log, whose rewards the report plots; repeat it for a resumed run's logs, in order"
    parser.add_argument("--rewards", type=Path, action="append", default=[], metavar="LOG", help=about)


def _add_decoding(parser: ArgumentParser, engine: str | None) -> None:
    def add_number(name: str, metavar: str, default: float, limits: tuple[float, ...], about: str) -> None:
        kind, text = number(type(default), *limits), f"{about} (default: {default:g})"
        group.add_argument(name, type=kind, default=default, metavar=metavar, help=text)

    group = parser.add_argument_group("decoding")
    add_number("--max-tokens", "N", Settings.max_tokens, (1, 1 << 20), "in a response")
    add_number("--temperature", "T", Settings.temperature, (0, 2), "0 is greedy")
    add_number("--top-p", "P", Settings.top_p, (0.001, 1), "for sampling")
    add_number("--seed", "N", Settings.seed, (0,), "for sampling, and for shuffling choices")
    system = "default: a HyRea checkpoint's own message, or else one that asks for a box"
    group.add_argument("--system", metavar="TEXT", help=system)
    add_number("--soft-top-n", "N", SoftThinking.top_n, (1, 30), "tokens in a mix")
    add_number("--soft-entropy", "NATS", SoftThinking.entropy, (0,), "Cold Stop's bound")
    add_number("--soft-steps", "N", SoftThinking.steps, (1,), "and its steps in a row")

    group = parser.add_argument_group("engine")
    group.add_argument("--engine", choices=ENGINES, default=engine, help=f"default: {engine or 'vllm, if it can run'}")
    dtypes = "bfloat16", "float16", "float32"
    group.add_argument("--dtype", choices=dtypes, help="default: bfloat16 on a GPU, or else float32")
    add_number("--tensor-parallel-size", "GPUS", Resources.tensor_parallel_size, (1,), "for vLLM")
    add_number("--gpu-memory-utilization", "SHARE", Resources.gpu_memory_utilization, (0.01, 1), "likewise")
    batch = "default: vLLM's own, or 16 on transformers"
    group.add_argument("--batch-size", type=number(int, 1), metavar="N", help=batch)
