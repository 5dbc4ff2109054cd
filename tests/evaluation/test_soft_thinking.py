import pytest
import torch

from tests.support import cases, tiny
from tests.support.evaluating import QUESTIONS, evaluate, responses

TOKENS = 10  # a random model that is fed its own mixes soon blows rounding up


@torch.no_grad()
def think(model, tokenizer, question, top_n=10, entropy=0.01, steps=256):
    """The paper's loop, one row at a time and with no cache."""
    table, end = model.get_input_embeddings().weight, tokenizer.get_vocab().get("</think>")
    inputs, shown, is_thinking, calm = table[tokenizer.encode(cases.chat(tokenizer)(question))], [], True, 0
    while len(shown) < TOKENS and tokenizer.eos_token_id not in shown:
        logits = model(inputs_embeds=inputs[None]).logits[0, -1]
        spread, token = torch.distributions.Categorical(logits=logits / 0.6), int(logits.argmax())
        calm = calm + 1 if spread.entropy() < entropy else 0
        if is_thinking and calm >= steps:
            token, is_thinking = token if end is None else end, False
        shown.append(token)
        is_thinking &= r"\boxed" not in tokenizer.decode(shown) if end is None else token != end
        chances, tokens = spread.probs.topk(30)
        count = min(top_n, int((chances.cumsum(0) < 0.95 * chances.sum()).sum()) + 1)
        mix = chances[:count] @ table[tokens[:count]] / chances[:count].sum()
        inputs = torch.cat([inputs, (mix if is_thinking else table[token])[None]])
    return tokenizer.decode(shown).removesuffix(tokenizer.eos_token)


@pytest.mark.parametrize("has_tag", [False, True])
@pytest.mark.parametrize("cold_stop", [{}, {"entropy": 4.0, "steps": 3}])
def test_it_follows_the_papers_loop(tmp_path, has_tag, cold_stop):
    model, tokenizer = tiny.plain_model(spare_rows=int(has_tag))
    tokenizer.add_tokens(["</think>"] * has_tag)
    model.lm_head.weight.data[tokenizer.convert_tokens_to_ids(tiny.BOXES)] *= 1.2
    options = [word for name, value in cold_stop.items() for word in (f"--soft-{name}", value)]
    (run,) = evaluate(
        tmp_path,
        tiny.save(tmp_path / "model", model, tokenizer),
        "-m",
        "soft",
        "--system",
        "",
        *options,
        "--max-tokens",
        TOKENS,
    )
    assert responses(run) == [think(model, tokenizer, question, **cold_stop) for question in QUESTIONS]
    control = {"steps": 256} if cold_stop else {"top_n": 1}
    assert responses(run) != [think(model, tokenizer, question, **{**cold_stop, **control}) for question in QUESTIONS]
    assert run.summary["metrics"]["switches"] == 1


def test_vllm_is_refused(plain_checkpoint, tmp_path, capsys):
    evaluate(tmp_path, plain_checkpoint, "-m", "soft", engine="vllm", status=1)
    assert "transformers only" in capsys.readouterr().err
