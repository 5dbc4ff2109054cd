"""`hyrea inspect`: one response, with what the LM head reads from each latent."""

from argparse import Namespace
from contextlib import closing

from transformers.utils.logging import disable_progress_bar

from ..data.problems import usable_problems
from ..utils.terminal import escape_control_characters
from .engine import Request, read_resources, read_settings, start_engine
from .model import EvaluatedModel
from .traces import Position, make_trace, parts


def run_inspect(options: Namespace) -> None:
    disable_progress_bar()
    list(usable_problems("The command line", [options.question], ["0"]))
    settings, subject = read_settings(options, options.mode), EvaluatedModel(options.model, options.system)
    (prompt,) = subject.prompts([options.question])
    request = Request(prompt, min(settings.max_tokens, subject.context - len(prompt)), settings.seed, is_traced=True)
    resources = read_resources(options, [settings])
    with closing(start_engine(subject, settings, resources, len(prompt) + request.max_tokens)) as engine:
        ((_, (ids, top)),) = engine.generate([request], settings)
    switches = subject.spec.count_switches(ids) if subject.spec else 0
    ending = "" if ids[-1] in subject.stop_ids else ", cut off by the length limit"
    lines = [*_annotated(make_trace(subject, ids, top or [])), f"{len(ids)} tokens, {switches} switches{ending}"]
    print(escape_control_characters("\n".join(lines), keep="\n\t"))


def _annotated(trace: list[Position]) -> list[str]:
    """The response with its latents numbered, then a line for each."""
    text = ""
    notes: list[str] = []
    for part in parts(trace):
        first = len(notes) + 1
        for number, readout in enumerate(part.readouts or (), first):
            notes.append(f"latent {number}: " + "  ".join(f"{token!r} {chance:.0%}" for token, chance in readout))
        numbers = ", ".join(map(str, range(first, len(notes) + 1)))
        text += part.text if part.readouts is None else f"[latent {numbers or 'cut off'}]"
    return [text, "", *notes]
