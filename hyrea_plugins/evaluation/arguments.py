"""The options of `hyrea eval`, `hyrea report` and `hyrea inspect`."""

from argparse import ArgumentParser
from pathlib import Path

from ..arguments import number
from .names import ENGINES, HUB, MODES, TABLE_1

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
    add, shown = parser.add_argument_group("decoding").add_argument, "default: %(default)s"
    add("--max-tokens", type=number(int, 1, 1 << 20), default=2048, metavar="N", help=shown)
    add("--temperature", type=number(float, 0, 2), default=0.0, metavar="T", help="default: 0, which is greedy")
    add("--top-p", type=number(float, 0.001, 1), default=1.0, metavar="P", help=shown)
    add("--seed", type=number(int, 0), default=0, help="for sampling, and for shuffling choices (default: 0)")
    add("--system", metavar="TEXT", help="default: a HyRea checkpoint's own message, or else one that asks for a box")
    add("--soft-top-n", type=number(int, 1, 30), default=10, metavar="N", help=f"tokens in a mix ({shown})")
    add("--soft-entropy", type=number(float, 0), default=0.01, metavar="NATS", help=f"Cold Stop's bound ({shown})")
    add("--soft-steps", type=number(int, 1), default=256, metavar="N", help=f"and its steps in a row ({shown})")

    add = parser.add_argument_group("engine").add_argument
    add("--engine", choices=ENGINES, default=engine, help=f"default: {engine or 'vllm, if it can run'}")
    add("--dtype", choices=("bfloat16", "float16", "float32"), help="default: bfloat16 on a GPU, or else float32")
    add("--tensor-parallel-size", type=number(int, 1), default=1, metavar="GPUS", help=f"for vLLM ({shown})")
    add(
        "--gpu-memory-utilization",
        type=number(float, 0.01, 1),
        default=0.9,
        metavar="SHARE",
        help=f"likewise ({shown})",
    )
    add("--batch-size", type=number(int, 1), metavar="N", help="default: vLLM's own, or 16 on transformers")
