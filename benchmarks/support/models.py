"""Models with random weights, and batches of random tokens with spans in them."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import Batch, collate, make_example
from hyrea_plugins.method.spec import Spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SPEC = Spec(start_id=1, latent_id=2, end_id=3)
FIRST_TEXT_ID = 4  # the first id after the markers
SPANS_PER_ROW = 5
VOCAB_SIZE = 9830

# A fifth of SmolLM2-135M's layers and vocabulary, at its width.
SMALL = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
# For long rows. The vocabulary is small so that the logits, which a stock step holds whole, do not hide the decoder.
SHALLOW = SMALL | {"num_hidden_layers": 2, "vocab_size": 512}
QWEN_7B = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}

BIAS_COORDINATE = 0  # of the hidden state: after `set_start_bias`, this column of the LM head is a bias for each token
_DOMINANT_VALUE = 20  # in one coordinate of an embedding, this outweighs all the others


def make_model(shape: Mapping[str, int] = SMALL, device: str = "cpu") -> PreTrainedModel:
    """Returns a Qwen2 model with seeded random weights, in float32 on a CPU and in bfloat16 elsewhere."""
    torch.manual_seed(0)
    config = Qwen2Config(max_position_embeddings=32768, **shape)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def make_batch(
    row_count: int, length: int, device: str = "cpu", spans_per_row: int = SPANS_PER_ROW, vocab_size: int = VOCAB_SIZE
) -> Batch:
    """Returns rows whose spans are at random places after their first quarter.

    There is no prompt: all text is learned, as it is by the stock step that the batch is compared with.
    """
    generator = random.Random(0)
    span_length = len(SPEC.span)
    possible_starts = range(length // 4, length - span_length, span_length)
    examples = []
    for _ in range(row_count):
        token_ids = [generator.randrange(FIRST_TEXT_ID, vocab_size) for _ in range(length)]
        starts = sorted(generator.sample(possible_starts, spans_per_row))
        spans = [(start, start + span_length) for start in starts]
        examples.append(make_example(token_ids, token_ids, spans, SPEC, ColdStartOptions()))
    return cast(Batch, {name: cast(torch.Tensor, tensor).to(device) for name, tensor in collate(examples).items()})


@torch.no_grad()
def set_start_bias(model: PreTrainedModel, bias: float, spec: Spec = SPEC) -> None:
    """Makes the logit of `<start-latent>` nearly constant, and proportional to `bias`.

    The LM head has no bias of its own. So one hidden coordinate is made to outweigh the rest, and serves as one.
    """
    model.model.embed_tokens.weight[:, BIAS_COORDINATE] = _DOMINANT_VALUE
    lm_head = model.lm_head.weight
    lm_head[:, BIAS_COORDINATE] = 0
    lm_head[spec.start_id] = 0
    lm_head[spec.start_id, BIAS_COORDINATE] = bias


@torch.no_grad()
def find_start_bias(model: PreTrainedModel, prompts: torch.Tensor, length: int, spec: Spec = SPEC) -> float:
    """Returns the bias at which a sampled response of this length has about `SPANS_PER_ROW` spans.

    It leaves the model's own bias at 0.
    """
    set_start_bias(model, 0, spec)
    hidden = model.model(prompts[:2]).last_hidden_state.flatten(0, 1)
    text_tokens = length - SPANS_PER_ROW * len(spec.span)
    log_normalizer = model.lm_head(hidden).float().logsumexp(-1).mean()
    start_logit = log_normalizer + math.log(SPANS_PER_ROW / text_tokens)
    return float(start_logit / hidden[:, BIAS_COORDINATE].mean())
