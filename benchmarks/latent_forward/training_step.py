"""A cold-start step against a stock step on the same tokens, and against one new pass for each latent.

It needs only torch and transformers. On a GPU it runs at Qwen2.5-7B's shape, in bfloat16.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.support.common import QWEN_7B, SMALL, SPANS, SPEC, best_seconds, make_batch, make_model
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.latent_forward.two_pass import TwoPass
from hyrea_plugins.utils.devices import default_device
from tests.support.meter import Meter


def rerun_loss(model: Any, input_ids: torch.Tensor) -> torch.Tensor:
    inputs, is_latent = model.get_input_embeddings()(input_ids), input_ids == SPEC.latent_id
    for number in range(1, SPANS + 1):
        hidden = model.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        inputs = torch.where((is_latent & (is_latent.cumsum(1) == number))[..., None], hidden.roll(1, 1), inputs)
    return model(inputs_embeds=inputs, labels=input_ids, use_cache=False).loss


def measure(model: Any, batch: dict[str, torch.Tensor], repeats: int) -> list[float]:
    """A way that runs out of GPU memory gives NaN."""
    ids, two_pass = batch["input_ids"], TwoPass()
    losses = {
        "stock": lambda: model(ids, labels=ids, use_cache=False).loss,
        "one": lambda: cold_start_loss(model, **batch).value,
        "two": lambda: cold_start_loss(model, **batch, two_pass=two_pass).value,
        "rerun": lambda: rerun_loss(model, ids),
    }

    def step(loss: Callable[[], torch.Tensor]) -> None:
        model.zero_grad()
        loss().backward()

    peak, seconds = dict.fromkeys(losses, torch.nan), dict.fromkeys(losses, torch.nan)
    jobs = {}
    for name, loss in losses.items():
        try:
            with Meter() as meter:  # which also warms up
                step(loss)
        except torch.OutOfMemoryError:
            continue
        peak[name], jobs[name] = meter.peak, partial(step, loss)
    seconds.update(best_seconds(jobs, repeats, warm_up=False))
    times = [seconds["one"] / seconds["stock"], seconds["two"] / seconds["stock"], seconds["rerun"] / seconds["one"]]
    return [*times, peak["one"] / peak["stock"], peak["two"] / peak["stock"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpointing", action="store_true", help="turn gradient checkpointing on, for all ways")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("sizes", nargs="*", default=["1x256", "1x2048", "8x256", "8x1024"], metavar="ROWSxLENGTH")
    options = parser.parse_args()
    device = default_device()
    model = make_model(QWEN_7B if device == "cuda" else SMALL, device).train()
    model.config.hyrea = SPEC.to_key()
    if options.checkpointing:
        model.gradient_checkpointing_enable()
    print(f"{'':9}{'time / stock':>22}{'re-running':>12}{'peak memory / stock':>24}")
    print(f"{'batch':9}{'one pass':>10}{'two passes':>12}{'/ one pass':>12}{'one pass':>12}{'two passes':>12}")
    for size in options.sizes:
        batch = {name: each.to(device) for name, each in make_batch(*map(int, size.split("x"))).items()}
        print(f"{size:7}" + "".join(f"{ratio:12.2f}" for ratio in measure(model, batch, options.repeats)), flush=True)


if __name__ == "__main__":
    main()
