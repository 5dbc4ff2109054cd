"""A cold-start step against a stock step on the same tokens, and against one new pass for each latent."""

import random
from typing import Any

import torch
from common import SPEC, VOCABULARY, best_seconds, make_model

from hyrea_plugins.curriculum import ColdStartOptions
from hyrea_plugins.examples import collate, make_example
from hyrea_plugins.loss import cold_start_loss

SPANS = 5


def make_batch(rows: int, length: int) -> dict[str, torch.Tensor]:
    generator, width, examples = random.Random(0), len(SPEC.span), []
    for _ in range(rows):
        ids = [generator.randrange(4, VOCABULARY) for _ in range(length)]
        starts = sorted(generator.sample(range(length // 4, length - width, width), SPANS))
        examples.append(make_example(ids, ids, [(at, at + width) for at in starts], SPEC, ColdStartOptions()))
    return collate(examples)


def rerun_loss(model: Any, input_ids: torch.Tensor) -> torch.Tensor:
    inputs, is_latent = model.get_input_embeddings()(input_ids), input_ids == SPEC.latent_id
    for number in range(1, SPANS + 1):
        hidden = model.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        inputs = torch.where((is_latent & (is_latent.cumsum(1) == number))[..., None], hidden.roll(1, 1), inputs)
    return model(inputs_embeds=inputs, labels=input_ids, use_cache=False).loss


def measure(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, float]:
    ids = batch["input_ids"]
    jobs = {
        "stock": lambda: model(ids, labels=ids, use_cache=False).loss.backward(),
        "hyrea": lambda: cold_start_loss(model, **batch).backward(),
        "rerun": lambda: rerun_loss(model, ids).backward(),
    }
    return best_seconds(jobs, repeats=2)


def main() -> None:
    model = make_model().train()
    model.config.hyrea = SPEC.to_key()
    print("rows  length  HyRea / stock  re-running / HyRea")
    for rows, length in ((1, 256), (8, 256), (2, 1024)):
        seconds = measure(model, make_batch(rows, length))
        print(
            f"{rows:4}{length:8}{seconds['hyrea'] / seconds['stock']:15.2f}{seconds['rerun'] / seconds['hyrea']:20.2f}"
        )


if __name__ == "__main__":
    main()
