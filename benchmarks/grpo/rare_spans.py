"""Turns the demo's cold start, which always switches, into one that can put any step in a span but seldom does."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, Example, collate, make_example
from hyrea_plugins.latent_forward.rounds import Rounds
from hyrea_plugins.method.spec import Spec, require_spec

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

REPLACEMENT_PROBABILITIES = [0.5] * 500 + [0.1] * 150  # for each update, the probability that a step is replaced
VISIBLE_LAST_STEPS = 2  # the last day and the answer, as in the demo
OPTIONS = ColdStartOptions(switch_weight=1, readout_weight=4)
BATCH_SIZE = 32
LEARNING_RATE = 2e-3


def random_example(
    row: Mapping[str, str], tokenizer: PreTrainedTokenizerBase, spec: Spec, probability: float, generator: random.Random
) -> Example:
    """Returns an example in which a span replaces each step with that probability."""
    chat = [{"role": "user", "content": row["problem"]}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
    steps = tokenizer(row["solution"].splitlines(keepends=True))["input_ids"]
    response = [token for step in steps for token in step] + [tokenizer.eos_token_id]

    step_lengths = [len(step) for step in steps[:-VISIBLE_LAST_STEPS]]
    step_bounds = accumulate(step_lengths, initial=len(prompt))
    spans = [step for step in pairwise(step_bounds) if generator.random() < probability]
    labels = [IGNORE_INDEX] * len(prompt) + response
    return make_example(prompt + response, labels, spans, spec, OPTIONS)


def train(demo: Path, output: Path) -> None:
    """Fine-tunes the cold start in the demo's folder, and saves the result to `output`."""
    model = AutoModelForCausalLM.from_pretrained(demo / "cold_start").train()
    tokenizer = AutoTokenizer.from_pretrained(demo / "cold_start")
    spec = require_spec(model.config)
    rows = [json.loads(line) for line in (demo / "train.jsonl").read_text().splitlines()]
    generator = random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.98))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=len(REPLACEMENT_PROBABILITIES), pct_start=0.05
    )
    for probability in REPLACEMENT_PROBABILITIES:
        batch_rows = generator.sample(rows, BATCH_SIZE)
        batch = collate([random_example(row, tokenizer, spec, probability, generator) for row in batch_rows])
        cold_start_loss(model, batch, Rounds()).value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    tokenizer.save_pretrained(output)
    model.save_pretrained(output)
