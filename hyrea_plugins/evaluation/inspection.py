"""`hyrea inspect`: one response, with what the LM head reads from each latent."""

from argparse import Namespace
from contextlib import closing

from transformers.utils.logging import disable_progress_bar

from ..data.problems import usable_problems
from ..utils.terminal import escape_control_characters
from .engine import Request
from .engine_factory import choose_resources, choose_settings, start_engine
from .model import EvaluatedModel
from .traces import Position, make_trace, split_trace


def run_inspect(options: Namespace) -> None:
    disable_progress_bar()
    _check_question(options.question)
    model = EvaluatedModel(options.model, options.system, options.thinking_tags)
    settings = choose_settings(options, options.mode, model)
    (prompt_ids,) = model.encode_prompts([options.question])
    max_tokens = model.response_limit(prompt_ids, settings.max_tokens)
    request = Request(prompt_ids, max_tokens, settings.seed, is_traced=True)
    resources = choose_resources(options, [settings])

    with closing(start_engine(model, settings, resources, len(prompt_ids) + max_tokens)) as engine:
        responses = dict(engine.generate([request], settings))
    token_ids, top_logits = responses[0]

    lines = _format_trace(make_trace(model, token_ids, top_logits or []))
    ending = "" if model.has_ended(token_ids) else ", cut off by the length limit"
    lines.append(f"{len(token_ids)} tokens, {model.count_switches(token_ids)} switches{ending}")
    print(escape_control_characters("\n".join(lines), keep="\n\t"))


def _check_question(question: str) -> None:
    """Refuses a question that `hyrea eval` would leave out. Any readable gold answer will do for that."""
    list(usable_problems("the command line", [question], answers=["0"]))


def _format_trace(trace: list[Position]) -> list[str]:
    """The response with its latents numbered, then a line with each latent's readout."""
    response = ""
    readout_lines: list[str] = []
    for segment in split_trace(trace):
        if segment.readouts is None:
            response += segment.text
            continue
        latent_numbers = []
        for readout in segment.readouts:
            number = len(readout_lines) + 1
            tokens = "  ".join(f"{token!r} {probability:.0%}" for token, probability in readout)
            readout_lines.append(f"latent {number}: {tokens}")
            latent_numbers.append(str(number))
        response += f"[latent {', '.join(latent_numbers) or 'cut off'}]"
    return [response, "", *readout_lines]
