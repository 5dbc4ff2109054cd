"""A cold start trains on the prompts that its saved tokenizer builds, and the model stops where its turns end."""

import json
from datetime import datetime

import peft
import pytest
import torch
from llamafactory.chat import ChatModel
from llamafactory.data import get_template_and_fix_tokenizer
from llamafactory.hparams import DataArguments
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import chat_template_utils

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import require_spec
from llamafactory_ext import lora
from llamafactory_ext.stage import cold_start_job
from tests.support import sft, templates
from tests.support.templates import FAMILIES

SYSTEM = r"Reason step by step, and put your final answer in \boxed{}."
ANSWER = r"So \boxed{3}."
TRACE = f"<think>\nOne. Two.\n</think>\n\n{ANSWER}"
AFTER_OPENING = TRACE.removeprefix("<think>\n")
QUESTION = [{"role": "user", "content": "Why?"}]
TOOL = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": TOOL}]
CALL = {"name": "add", "arguments": {"a": 1}}


def prepare(family, chat_template=None, **settings):
    """The template and the tokenizer that the shipped recipe trains with."""
    tokenizer = templates.make_tokenizer(family)
    tokenizer.chat_template = chat_template or tokenizer.chat_template
    with cold_start_job({"stage": "hyrea"}):
        data_args = DataArguments(**{"default_system": SYSTEM, **settings})
        return get_template_and_fix_tokenizer(tokenizer, data_args), tokenizer


def segments(template, tokenizer, *texts, roles=("user", "assistant") * 3, system=None, tools=None):
    """By turns, the texts that the model reads and those that it learns."""
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return [tokenizer.decode(ids) for ids in template.encode_chat(tokenizer, turns, system, tools).segments]


def ask(tokenizer, chat=QUESTION, **variables):
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False, **variables)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "no-template"])
def test_the_prompt_is_the_models_own_with_the_recipes_system_message(family, is_named):
    template, tokenizer = prepare(family, template=FAMILIES[family].llamafactory_name if is_named else None)
    prompt, response = segments(template, tokenizer, "Why?", TRACE)
    assert prompt == ask(tokenizer)
    assert prompt.count(SYSTEM) == 1
    assert (prompt + response).rstrip().endswith(TRACE + FAMILIES[family].end_of_turn)
    assert (prompt + response).count("<think>") == 1
    assert tokenizer.eos_token == FAMILIES[family].end_of_turn

    with_own_system = [{"role": "system", "content": "Be brief."}, *QUESTION]
    assert ask(tokenizer, with_own_system) == prompt.replace(SYSTEM, "Be brief.")
    assert segments(template, tokenizer, "Why?", TRACE, system="Be brief.")[0] == ask(tokenizer, with_own_system)
    if family not in ("gemma", "llama3.2"):  # which have no system role, and today's date
        original = templates.make_tokenizer(family)
        assert ask(tokenizer, tools=TOOLS) == ask(
            original, [{"role": "system", "content": SYSTEM}, *QUESTION], tools=TOOLS
        )


@pytest.mark.parametrize(
    ("family", "name", "prompt", "ending"),
    [
        (
            "no-template",
            "qwen",
            f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n",
            "<|im_end|>\n",
        ),
        ("no-template", None, f"{SYSTEM}Why?", "<|endoftext|>"),
        ("qwen2.5", "alpaca", f"{SYSTEM}### Instruction:\nWhy?\n\n### Response:\n", "<|im_end|>\n\n"),
    ],
)
def test_a_named_template_serves_where_the_model_has_none_or_another(family, name, prompt, ending):
    template, tokenizer = prepare(family, template=name)
    assert segments(template, tokenizer, "Why?", ANSWER) == [prompt, ANSWER + ending]
    assert ask(tokenizer) == prompt


@pytest.mark.parametrize("system", ['It\'s "\\n" \\', "{{ 1 }} {% if %} 100%s", "é 数 😀\n\t", ""])
def test_any_system_message_survives(system):
    _, tokenizer = prepare("qwen2.5", default_system=system)
    assert ask(tokenizer).startswith(f"<|im_start|>system\n{system}<|im_end|>")


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("family", ["qwen3", "qwen3-thinking", "qwq", "r1"])
def test_thinking_can_be_off_by_default_and_on_by_request(family, is_named):
    name = FAMILIES[family].llamafactory_name if is_named else None
    template, tokenizer = prepare(family, template=name, enable_thinking=False)
    prompt, response = segments(template, tokenizer, "Why?", TRACE)
    assert prompt == ask(tokenizer)
    assert prompt.endswith("<think>\n\n</think>\n\n")
    assert response.rstrip() == ANSWER + FAMILIES[family].end_of_turn
    assert ask(tokenizer, enable_thinking=True) == ask(prepare(family)[1])


def test_with_enable_thinking_null_empty_thinking_is_not_learned():
    template, tokenizer = prepare("qwen3", enable_thinking=None)
    for content, prompt in [(TRACE, ask(tokenizer)), (ANSWER, ask(tokenizer, enable_thinking=False))]:
        assert segments(template, tokenizer, "Why?", content) == [prompt, f"{content}<|im_end|>\n"]


def test_a_request_can_turn_thinking_off():
    _, tokenizer = prepare("qwen3")
    assert ask(tokenizer, enable_thinking=False) == ask(tokenizer) + "<think>\n\n</think>\n\n"


@pytest.mark.parametrize(
    ("content", "after_opening"),
    [
        (AFTER_OPENING, AFTER_OPENING),
        (f" <think>One. Two.</think>{ANSWER}", AFTER_OPENING),
        (f"<|begin_of_thought|>\n\nOne. Two.\n\n<|end_of_thought|>\n\n{ANSWER}", AFTER_OPENING),
        (ANSWER, f"\n</think>\n\n{ANSWER}"),
        (f"<think>\n\n</think>\n\n{ANSWER}", f"\n</think>\n\n{ANSWER}"),
        ("Use a <thought> element.", "\n</think>\n\nUse a <thought> element."),
    ],
)
@pytest.mark.parametrize(("family", "opening"), [("qwq", ""), ("qwen3", "<think>\n")])
def test_thinking_is_written_once_in_the_models_own_tags(family, opening, content, after_opening):
    assert segments(*prepare(family), "Why?", content)[1] == f"{opening}{after_opening}<|im_end|>\n"


@pytest.mark.parametrize(
    ("content", "cause"), [("<think>\nOne. Two.", "no answer after"), (f"Well. {TRACE}", "text before")]
)
def test_broken_thinking_is_not_learned(content, cause):
    with pytest.raises(HyReaError, match=cause):
        segments(*prepare("r1"), "Why?", content)


@pytest.mark.parametrize("earlier", [TRACE, ANSWER])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "no-template"])
def test_an_earlier_answer_is_learned_only_if_the_template_keeps_it_whole(family, earlier):
    template, tokenizer = prepare(family)
    *before, _ = segments(template, tokenizer, "Hi.", earlier, "Why?", TRACE)
    chat = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": earlier}, *QUESTION]
    assert "".join(before) == ask(tokenizer, chat)
    learned = [text.rstrip() for text in before[1::2]]
    assert learned == ([] if FAMILIES[family].thinks else [earlier + FAMILIES[family].end_of_turn])


@pytest.mark.parametrize("family", ["qwen2.5", "llama3.1", "r1"])
def test_tools_are_written_as_at_serving_and_their_calls_can_be_read(family):
    template, tokenizer = prepare(family)
    texts = ("Why?", json.dumps(CALL), "3", ANSWER)
    roles = ("user", "function", "observation", "assistant")
    *before, _ = segments(template, tokenizer, *texts, roles=roles, tools=json.dumps([TOOL]))
    if family == "r1":  # whose template has no tools
        assert f"{SYSTEM}You have access to the following tools" in before[0]
        assert 'Action: add\nAction Input: {"a": 1}' in before[0]
        return
    call = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]}
    assert "".join(before) == ask(tokenizer, [*QUESTION, call, {"role": "tool", "content": "3"}], tools=TOOLS)
    assert template.extract_tool(before[1].partition(tokenizer.eos_token)[0]) == [("add", '{"a": 1}')]


@pytest.mark.parametrize(
    ("family", "lead"), [("qwen2.5", ""), ("qwen3", "<think>\n\n</think>\n\n"), ("qwq", "\n</think>\n\n")]
)
def test_other_stages_can_train_on_a_function_call(family, lead):
    template, tokenizer = prepare(family)
    texts = ("Why?", json.dumps(CALL))
    _, response = segments(template, tokenizer, *texts, roles=("user", "function"), tools=json.dumps([TOOL]))
    assert response == f"{lead}<tool_call>\n{json.dumps(CALL)}\n</tool_call><|im_end|>\n"
    assert template.extract_tool(response.removesuffix("<|im_end|>\n")) == [("add", '{"a": 1}')]


def test_the_prompt_is_the_same_on_another_day(monkeypatch):
    class AnotherDay(datetime):
        @classmethod
        def now(cls):
            return cls(2001, 2, 3)

    today = ask(prepare("llama3.2")[1])
    monkeypatch.setattr(chat_template_utils, "datetime", AnotherDay)
    assert "03 Feb 2001" in ask(templates.make_tokenizer("llama3.2"))
    _, tokenizer = prepare("llama3.2")
    assert ask(tokenizer) == today
    assert "Today Date: now" in ask(tokenizer, date_string="now")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% set day = '%d %Y' %}{{ strftime_now(day) }}" + FAMILIES["r1"].chat_template, "today's date"),
        ("{% for message in messages %}{{ message.content[0].text }}{% endfor %}", "plain text"),
        ("{{ raise_exception('No.') }}", "fails: No. Mend it"),
    ],
)
def test_a_template_that_cannot_serve_is_refused(source, cause):
    with pytest.raises(HyReaError, match=cause):
        prepare("r1", source)


def test_each_of_a_models_templates_gets_the_defaults():
    source = FAMILIES["qwen2.5"].chat_template
    _, tokenizer = prepare("qwen2.5", {"default": source, "tool_use": source})
    assert SYSTEM in ask(tokenizer)
    assert SYSTEM in ask(tokenizer, tools=TOOLS)


def test_a_run_from_a_checkpoint_keeps_its_prompt_unless_the_recipe_has_another():
    model, _ = templates.plain_model("qwen3")
    _, tokenizer = prepare("qwen3", enable_thinking=False)
    hyrea.add_markers(model, tokenizer)
    with cold_start_job({"stage": "hyrea"}):
        get_template_and_fix_tokenizer(tokenizer, DataArguments(template="qwen"))
        assert ask(tokenizer) == ask(prepare("qwen3")[1])
        get_template_and_fix_tokenizer(tokenizer, DataArguments(default_system="Be brief."))
        assert ask(tokenizer) == ask(prepare("qwen3", default_system="Be brief.")[1])


def stops_at(model, token_id):
    """Whether `generate` stops when the model writes this token."""
    only_that_token = {"prefix_allowed_tokens_fn": lambda *_: [token_id]}
    return model.generate(torch.tensor([[5, 6]]), max_new_tokens=3, **only_that_token).shape[1] == 3


@pytest.mark.parametrize(
    ("family", "changes"),
    [("base", {}), ("r1", {"template": "deepseekr1"}), ("qwen3", {"enable_thinking": False}), ("llama3.2", {})],
    ids=str,
)
def test_every_saved_model_asks_and_stops_as_it_was_trained(settings, tmp_path, family, changes):
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": TRACE}] * 8)
    settings.update(changes, model_name_or_path=templates.save_model(tmp_path / "model", family))
    settings["hyrea"]["max_replaced_steps"] = 1
    row = sft.prepared_rows(settings)[0][0]
    trained_prompt = row.input_ids[: row.labels.count(-100)]
    out = sft.run(settings)
    for folder in (out, out / "stage-0", out / "checkpoint-1"):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert sft.prompt_ids(tokenizer, "Why?") == trained_prompt
        assert tokenizer.eos_token == FAMILIES[family].end_of_turn
        assert tokenizer.eos_token_id in row.labels[-2:]
        assert stops_at(AutoModelForCausalLM.from_pretrained(folder), tokenizer.eos_token_id)

    for name in (None, FAMILIES[family].llamafactory_name):
        engine = ChatModel({"model_name_or_path": str(out), "template": name, "infer_dtype": "float32"}).engine
        parts = (engine.model, engine.tokenizer, None, engine.template, engine.generating_args)
        arguments, _ = engine._process_args(*parts, QUESTION)
        assert arguments["inputs"][0].tolist() == trained_prompt
        assert tokenizer.eos_token_id in arguments["generation_config"].eos_token_id


@pytest.mark.parametrize("trained_with", [None, "qwen"])
def test_an_adapter_on_a_base_model_stops_as_loaded_and_as_exported(settings, tmp_path, trained_with):
    base = templates.save_model(tmp_path / "model", "base")
    settings["hyrea"]["max_replaced_steps"] = 1
    adapter = sft.run(settings, model_name_or_path=base, finetuning_type="lora", template=trained_with)
    end_of_turn, end_of_text = AutoTokenizer.from_pretrained(base).encode("<|im_end|><|endoftext|>")
    assert not stops_at(AutoModelForCausalLM.from_pretrained(base), end_of_turn)
    for folder in (adapter, adapter / "stage-0", adapter / "checkpoint-1"):
        assert stops_at(peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder), end_of_turn)

    config = json.loads((adapter / "adapter_config.json").read_text())
    assert config["hyrea"]["format_version"] == 2
    config["hyrea"]["format_version"] = 1  # which has no stop ids, and must export all the same
    del config["hyrea"]["stop_ids"]
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    for name in (None, "qwen"):
        folder = tmp_path / f"exported-{name}"
        arguments = {"model_name_or_path": base, "adapter_name_or_path": str(adapter), "template": name}
        sft.tuner.export_model({**arguments, "export_dir": str(folder), "infer_dtype": "float32"})
        assert GenerationConfig.from_pretrained(folder).eos_token_id == [end_of_turn, end_of_text]
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert tokenizer.eos_token_id == end_of_turn
        assert ask(tokenizer) == ask(prepare("base")[1])

    before, after = (AutoModelForCausalLM.from_pretrained(each).lm_head.weight for each in (base, folder))
    assert not torch.equal(after[end_of_turn], before[end_of_turn])
    assert torch.equal(after[end_of_text], before[end_of_text])


def test_an_adapter_that_trains_only_the_markers_rows_resumes(settings, tmp_path, monkeypatch):
    settings.update(model_name_or_path=templates.save_model(tmp_path / "model", "base"), finetuning_type="lora")
    settings["hyrea"]["max_replaced_steps"] = 1
    with monkeypatch.context() as patch:
        patch.setattr(lora, "rows_to_train", lambda config, *_: list(require_spec(config).marker_ids))
        out = sft.run(settings)
    again = sft.run(settings, resume_from_checkpoint=str(out / "checkpoint-1"), output_dir=str(tmp_path / "again"))
    assert torch.equal(sft.weights(again), sft.weights(out))
