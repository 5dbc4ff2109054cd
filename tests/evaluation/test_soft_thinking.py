"""The mode `soft` against a plain loop of Soft Thinking."""

import pytest
import torch

from tests.support import cases, tiny
from tests.support.evaluating import QUESTIONS, evaluate, responses

MAX_TOKENS = 10  # a random model that is fed its own mixes soon magnifies rounding errors


@torch.no_grad()
def reference_response(model, tokenizer, question, top_n=10, entropy=0.01, steps=256):
    """Soft Thinking as its paper gives it, one row at a time and with no cache."""
    embeddings = model.get_input_embeddings().weight
    think_end_id = tokenizer.get_vocab().get("</think>")
    inputs = embeddings[tokenizer.encode(cases.chat(tokenizer)(question))]
    shown_ids = []
    is_thinking = True
    low_entropy_steps = 0
    while len(shown_ids) < MAX_TOKENS and tokenizer.eos_token_id not in shown_ids:
        logits = model(inputs_embeds=inputs[None]).logits[0, -1]
        distribution = torch.distributions.Categorical(logits=logits / 0.6)
        token_id = int(logits.argmax())

        low_entropy_steps = low_entropy_steps + 1 if distribution.entropy() < entropy else 0
        if is_thinking and low_entropy_steps >= steps:  # Cold Stop
            is_thinking = False
            if think_end_id is not None:
                token_id = think_end_id
        shown_ids.append(token_id)
        opens_box = think_end_id is None and r"\boxed" in tokenizer.decode(shown_ids)
        if opens_box or token_id == think_end_id:
            is_thinking = False

        next_input = mix_embeddings(embeddings, distribution.probs, top_n) if is_thinking else embeddings[token_id]
        inputs = torch.cat([inputs, next_input[None]])
    return tokenizer.decode(shown_ids).removesuffix(tokenizer.eos_token)


def mix_embeddings(embeddings, probabilities, top_n):
    """The weighted mean over the tokens that pass top-k 30, top-p 0.95 and `top_n`."""
    weights, token_ids = probabilities.topk(30)
    nucleus_size = int((weights.cumsum(0) < 0.95 * weights.sum()).sum()) + 1
    count = min(top_n, nucleus_size)
    return weights[:count] @ embeddings[token_ids[:count]] / weights[:count].sum()


@pytest.mark.parametrize("has_think_tag", [False, True])
@pytest.mark.parametrize("cold_stop", [{}, {"entropy": 4.0, "steps": 3}])
def test_it_follows_the_papers_loop(tmp_path, has_think_tag, cold_stop):
    model, tokenizer = tiny.plain_model(spare_rows=int(has_think_tag))
    if has_think_tag:
        tokenizer.add_tokens(["</think>"])
    model.lm_head.weight.data[tokenizer.convert_tokens_to_ids(tiny.BOXES)] *= 1.2
    folder = tiny.save(tmp_path / "model", model, tokenizer)

    def reference_responses(**options):
        return [reference_response(model, tokenizer, question, **options) for question in QUESTIONS]

    cold_stop_options = [f"--soft-{name}={value}" for name, value in cold_stop.items()]
    (run,) = evaluate(tmp_path, folder, "-m", "soft", "--system", "", "--max-tokens", MAX_TOKENS, *cold_stop_options)
    assert responses(run) == reference_responses(**cold_stop)
    assert run.summary["metrics"]["switches"] == 1

    # The control: a loop without Cold Stop, or without mixing, gives other responses.
    control = {**cold_stop, "steps": 256} if cold_stop else {"top_n": 1}
    assert responses(run) != reference_responses(**control)


def test_vllm_is_refused(plain_checkpoint, tmp_path, capsys):
    evaluate(tmp_path, plain_checkpoint, "-m", "soft", engine="vllm", status=1)
    assert "transformers only" in capsys.readouterr().err
