"""The one table of decoding cases. Every engine must give what `reference.greedy` gives for each."""

import random

from hyrea_plugins.method.spec import END, LATENT, START, find_spec
from tests.support import reference, tiny


def text(tokens, seed):
    """Each of these characters is one token."""
    return "".join(random.Random(seed).choices("0123456789+*/=()", k=tokens))


def table(latents_per_span):
    """Name to (prompt, max_tokens). A cache block has 16 tokens."""
    span = START + LATENT * latents_per_span + END
    return {
        "one token": (text(1, 0), 24),
        "short": (text(5, 1), 23),
        "several blocks": (text(40, 2), 22),
        "a latent at a block's edge": (text(15, 3) + span + text(20, 4), 21),
        "a latent at each block's edge": (text(15, 5) + span + text(14 - latents_per_span, 6) + span + text(3, 7), 20),
        "adjacent spans, and one at the end": (text(3, 8) + span * 3 + text(2, 9) + span, 19),
        "starts with a span": (span + text(4, 10), 18),
        "ends after the start marker": (text(9, 11) + START, 17),
        "ends after a latent": (text(7, 12) + START + LATENT, 16),
        "the limit falls on a latent": (text(6, 13) + START, 1),
        "markers out of place": (text(4, 14) + END + text(2, 15) + LATENT + text(2, 16) + START + text(3, 17), 12),
        "ends in a latent with no start": (text(4, 18) + LATENT, 12),
    }


def make_model(**options):
    """It seldom stops early, and the banned tokens would win if they were not banned."""
    model, tokenizer = tiny.hyrea_model(banned_bias=3.0, ascii_only=True, **options)
    model.lm_head.weight.data[tokenizer.eos_token_id, 0] = 0.2
    return model, tokenizer


class Cases:
    def __init__(self, model, tokenizer, wrap=lambda prompt: prompt):
        """`wrap` turns a case's text into the whole prompt, for engines that apply a chat template."""
        self.model, self.tokenizer, self.spec = model, tokenizer, find_spec(model.config)
        rows = table(self.spec.latents_per_span)
        self.names = list(rows)
        self.texts, self.limits = zip(*rows.values(), strict=True)
        self.prompts = [tokenizer.encode(wrap(prompt)) for prompt in self.texts]
        self.expected = self.decode()
        assert sum(response.count(self.spec.start_id) for response in self.expected) >= len(rows)
        assert self.decode(feedback=False) != self.expected  # the control

    def decode(self, model=None, **controls):
        pairs = zip(self.prompts, self.limits, strict=True)
        return [reference.greedy(model or self.model, prompt, limit, **controls) for prompt, limit in pairs]

    def check(self, responses):
        assert dict(zip(self.names, responses, strict=True)) == dict(zip(self.names, self.expected, strict=True))

    def check_text(self, responses, skip_special_tokens=False):
        expected = [self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens) for ids in self.expected]
        assert dict(zip(self.names, responses, strict=True)) == dict(zip(self.names, expected, strict=True))


def chat(tokenizer):
    return lambda prompt: tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
    )
