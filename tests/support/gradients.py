"""A small batch with spans, and the ways to compare its loss and gradient with the reference loop's."""

import copy

import torch

import hyrea_plugins as hyrea
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, make_example
from hyrea_plugins.latent_forward.rounds import Rounds
from hyrea_plugins.latent_forward.two_pass import TwoPass
from tests.support import reference, tiny

FORWARDS = [Rounds, TwoPass]  # every LatentForward: the parity tests run each
PROMPT_LENGTH = 4
# Each row's length, and the token ranges that its spans replace.
ROWS = [(36, [(5, 12), (12, 19), (25, 31)]), (20, []), (13, [(4, 11)]), (40, [(10, 17), (20, 27)])]


def make_model(latents_per_span=1, **options):
    """Returns a model in training mode, and its spec."""
    model, tokenizer = tiny.plain_model(**copy.deepcopy(options))
    for weight in model.parameters():
        if weight.dim() == 1:  # norms start at one and biases at zero, where a mistake in them would not show
            weight.data += 0.2 * torch.randn_like(weight)
    return model.train(), hyrea.add_markers(model, tokenizer, latents_per_span)


def labels_of(ids):
    return [IGNORE_INDEX] * PROMPT_LENGTH + ids[PROMPT_LENGTH:]


def make_examples(spec, **options):
    examples = []
    for seed, (length, spans) in enumerate(ROWS):
        ids = tiny.text_ids(length, seed)
        examples.append(make_example(ids, labels_of(ids), spans, spec, ColdStartOptions(**options)))
    return examples


def loss_value(model, batch, forward=Rounds):
    return cold_start_loss(model, batch, forward()).value


def reference_loss(model, examples, **controls):
    rows = [example.input_ids for example in examples]
    return reference.loss(model, rows, [PROMPT_LENGTH] * len(rows), **controls)


def gradient_of(model, loss):
    """Of all weights, as one vector."""
    model.zero_grad()
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()
