"""Turns the demo's cold start, which always switches, into one that can put any step in a span but seldom does."""

import json
import random
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, Example, collate, make_example
from hyrea_plugins.method.spec import Spec, require_spec

CHANCES = [0.5] * 500 + [0.1] * 150  # for each update, that a step is replaced
OPTIONS = ColdStartOptions(switch_weight=1, readout_weight=4)
ROWS, LEARNING_RATE = 32, 2e-3


def example(problem: dict[str, str], tokenizer: Any, spec: Spec, chance: float, generator: random.Random) -> Example:
    chat = [{"role": "user", "content": problem["problem"]}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
    steps = tokenizer(problem["solution"].splitlines(keepends=True))["input_ids"]
    ranges = list(pairwise(accumulate(map(len, steps[:-2]), initial=len(prompt))))  # as in the demo, not the last day
    response = [token for step in steps for token in step] + [tokenizer.eos_token_id]
    replaced = [each for each in ranges if generator.random() < chance]
    return make_example(prompt + response, [IGNORE_INDEX] * len(prompt) + response, replaced, spec, OPTIONS)


def train(demo: Path, output: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(demo / "cold_start").train()
    tokenizer, spec = AutoTokenizer.from_pretrained(demo / "cold_start"), require_spec(model.config)
    problems, generator = list(map(json.loads, (demo / "train.jsonl").read_text().splitlines())), random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, len(CHANCES), pct_start=0.05)
    for chance in CHANCES:
        rows = [example(problem, tokenizer, spec, chance, generator) for problem in generator.sample(problems, ROWS)]
        cold_start_loss(model, **collate(rows)).value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    tokenizer.save_pretrained(output)
    model.save_pretrained(output)
