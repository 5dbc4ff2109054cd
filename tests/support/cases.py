"""The one table of decoding cases. Every engine must give what `reference.greedy` gives for each."""

import random
from typing import NamedTuple

import torch

from hyrea_plugins.method.spec import END, LATENT, START, find_spec
from tests.support import reference, tiny


class Case(NamedTuple):
    prompt: str
    max_tokens: int


def text(tokens, seed):
    """Returns a random text of that many tokens, since each of these characters is one token."""
    return "".join(random.Random(seed).choices("0123456789+*/=()", k=tokens))


def table(latents_per_span):
    """Returns the cases by name. A block of vLLM's cache has 16 tokens."""
    span = START + LATENT * latents_per_span + END
    return {
        "one token": Case(text(1, 0), 24),
        "short": Case(text(5, 1), 23),
        "several blocks": Case(text(40, 2), 22),
        "a latent at a block's edge": Case(text(15, 3) + span + text(20, 4), 21),
        "a latent at each block's edge": Case(
            text(15, 5) + span + text(14 - latents_per_span, 6) + span + text(3, 7), 20
        ),
        "adjacent spans, and one at the end": Case(text(3, 8) + span * 3 + text(2, 9) + span, 19),
        "starts with a span": Case(span + text(4, 10), 18),
        "ends after the start marker": Case(text(9, 11) + START, 17),
        "ends after a latent": Case(text(7, 12) + START + LATENT, 16),
        "the limit falls on a latent": Case(text(6, 13) + START, 1),
        "markers out of place": Case(text(4, 14) + END + text(2, 15) + LATENT + text(2, 16) + START + text(3, 17), 12),
        "ends in a latent with no start": Case(text(4, 18) + LATENT, 12),
    }


def make_model(**options):
    """Returns a model and its tokenizer. It seldom stops early, and the banned tokens would win if they could."""
    model, tokenizer = tiny.hyrea_model(banned_bias=3.0, ascii_only=True, **options)
    model.lm_head.weight.data[tokenizer.eos_token_id, tiny.BIAS] = 0.2
    return model, tokenizer


class Cases:
    """The table for one model, as lists in one order: `names`, `texts`, `prompts` (ids), `limits` and `expected`."""

    def __init__(self, model, tokenizer, wrap=lambda prompt: prompt):
        """`wrap` turns a case's text into the whole prompt, for engines that apply a chat template."""
        self.model = model
        self.tokenizer = tokenizer
        self.spec = find_spec(model.config)
        cases = table(self.spec.latents_per_span)
        self.names = list(cases)
        self.texts = tuple(case.prompt for case in cases.values())
        self.limits = tuple(case.max_tokens for case in cases.values())
        self.prompts = [tokenizer.encode(wrap(prompt)) for prompt in self.texts]
        self.expected = self.decode()

        num_spans = sum(response.count(self.spec.start_id) for response in self.expected)
        assert num_spans >= len(cases)
        assert self.decode(feedback=False) != self.expected  # the control

    def decode(self, model=None, **controls):
        """Returns the reference loop's responses, from this model unless another is given."""
        pairs = zip(self.prompts, self.limits, strict=True)
        return [reference.greedy(model or self.model, prompt, limit, **controls) for prompt, limit in pairs]

    def check(self, responses):
        assert self._by_name(responses) == self._by_name(self.expected)

    def check_text(self, responses, skip_special_tokens=False):
        expected = [self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens) for ids in self.expected]
        assert self._by_name(responses) == self._by_name(expected)

    def _by_name(self, responses):
        """So that a failure names its case."""
        return dict(zip(self.names, responses, strict=True))


def chat(tokenizer):
    """Returns a function that makes a text the user's turn in the tokenizer's chat template."""

    def wrap(prompt):
        messages = [{"role": "user", "content": prompt}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    return wrap


def generate(model, prompts, max_new_tokens=24, **options):
    """Runs transformers' `generate` on a left-padded batch, and returns each response up to its stop token."""
    pad_id = model.config.pad_token_id
    eos_id = model.config.eos_token_id
    width = max(map(len, prompts))
    input_ids = torch.tensor([[pad_id] * (width - len(prompt)) + prompt for prompt in prompts])
    attention_mask = (input_ids != pad_id).long()
    output_ids = model.generate(input_ids, attention_mask=attention_mask, max_new_tokens=max_new_tokens, **options)
    responses = output_ids[:, width:].tolist()
    return [ids[: ids.index(eos_id) + 1] if eos_id in ids else ids for ids in responses]
