"""Chat templates that behave as those of well-known models do, and tiny models that have them.

    folder = templates.save_model(tmp_path / "model", "r1")

They are imitations, written for these tests: each keeps the traits that a cold start could get wrong.
"""

from dataclasses import dataclass

from tokenizers import processors

from tests.support import tiny

_CHATML_SYSTEM = r"""
{%- set has_system = messages[0].role == 'system' %}
{%- set system = messages[0].content if has_system else built_in_system %}
{%- if has_system or system or tools %}
    {{- '<|im_start|>system\n' + system }}
    {%- for tool in tools or [] %}{{ '\nTool: ' + tool | tojson }}{% endfor %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- set last = namespace(question=0) %}
{%- for turn in messages %}{% if turn.role == 'user' %}{% set last.question = loop.index %}{% endif %}{% endfor %}
"""
_CHATML_TURNS = r"""
{%- for turn in messages %}
    {%- if turn.role == 'user' %}
        {{- '<|im_start|>user\n' + turn.content + '<|im_end|>\n' }}
    {%- elif turn.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + turn.content + '\n</tool_response><|im_end|>\n' }}
    {%- elif turn.role == 'assistant' %}
        {{- '<|im_start|>assistant\n' + reply(turn, loop.index > last.question) }}
        {%- for call in turn.tool_calls or [] %}
            {{- '<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' + opening }}{% endif %}
"""
_VERBATIM_REPLY = "{{ turn.content }}"
_QWQ_REPLY = r"{{ turn.content if is_current else turn.content.split('</think>')[-1].lstrip('\n') }}"
_QWEN3_REPLY = r"""
    {%- set parts = turn.content.split('</think>') %}
    {%- set inline = parts[0].replace('<think>', '') if parts | length > 1 else '' %}
    {%- if is_current %}{{ '<think>\n' + (turn.reasoning_content or inline).strip('\n') + '\n</think>\n\n' }}{% endif %}
    {{- parts[-1].lstrip('\n') -}}
"""
_EMPTY_THINKING_IF_OFF = r"'<think>\n\n</think>\n\n' if enable_thinking is false else ''"

_R1 = r"""
{{- bos_token }}
{%- for turn in messages %}
    {%- if turn.role == 'system' %}{{ turn.content }}
    {%- elif turn.role == 'user' %}{{ '<｜User｜>' + turn.content }}
    {%- else %}{{ '<｜Assistant｜>' + turn.content.split('</think>') | last + '<｜end▁of▁sentence｜>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<｜Assistant｜><think>\n' }}{% endif %}
"""  # noqa: RUF001

_LLAMA3 = r"""
{%- macro header(role) %}{{ '<|start_header_id|>' + role + '<|end_header_id|>\n\n' }}{% endmacro %}
{{- bos_token + header('system') + 'Today Date: ' + date_string | default(today) + '\n\n' }}
{%- for tool in tools or [] %}{{ tool | tojson + '\n\n' }}{% endfor %}
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% set messages = messages[1:] %}{% endif %}
{{- '<|eot_id|>' }}
{%- for turn in messages %}
    {{- header('ipython' if turn.role == 'tool' else turn.role) }}
    {%- if turn.tool_calls is defined %}
        {%- if turn.tool_calls | length > 1 %}{{ raise_exception('One call at a time.') }}{% endif %}
        {%- set call = turn.tool_calls[0].function %}
        {{- {'name': call.name, 'parameters': call.arguments} | tojson }}
    {%- else %}{{ turn.content | trim }}
    {%- endif %}
    {{- '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ header('assistant') }}{% endif %}
"""

_GEMMA = r"""
{{- bos_token }}
{%- for turn in messages %}
    {%- if turn.role == 'system' %}{{ raise_exception('There is no system role.') }}{% endif %}
    {{- '<start_of_turn>' + turn.role.replace('assistant', 'model') + '\n' + turn.content | trim + '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}
"""


def _chatml(reply=_VERBATIM_REPLY, opening="''", system=""):
    """`opening` is the expression that ends a generation prompt, and `system` the built-in system message."""
    settings = f"{{%- set opening = {opening} %}}{{%- set built_in_system = '{system}' %}}"
    macro = "{%- macro reply(turn, is_current) %}" + reply + "{%- endmacro %}"
    return settings + macro + _CHATML_SYSTEM + _CHATML_TURNS


@dataclass(frozen=True)
class Family:
    chat_template: str | None
    llamafactory_name: str  # the `template` that goes with it
    end_of_turn: str = "<|im_end|>"
    eos: str | None = None  # where the model stops before a cold start, if that is not the end of a turn
    bos: str | None = None  # which the tokenizer also adds by itself
    special_tokens: tuple[str, ...] = ()
    thinks: bool = False
    model_type: str = "qwen2"


def _llama3(today):
    return Family(
        f"{{%- set today = {today} %}}" + _LLAMA3,
        "llama3",
        end_of_turn="<|eot_id|>",
        bos="<|begin_of_text|>",
        special_tokens=("<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>"),
        model_type="llama",
    )


FAMILIES = {
    "qwen2.5": Family(_chatml(system="You are Qwen."), "qwen"),
    "base": Family(_chatml(system="You are helpful."), "qwen", eos="<|endoftext|>"),
    "no-template": Family(None, "qwen", eos="<|endoftext|>"),
    "qwq": Family(_chatml(_QWQ_REPLY, r"'<think>\n'"), "qwen3", thinks=True),
    "qwen3": Family(_chatml(_QWEN3_REPLY, _EMPTY_THINKING_IF_OFF), "qwen3", thinks=True, model_type="qwen3"),
    "qwen3-thinking": Family(_chatml(_QWEN3_REPLY, r"'<think>\n'"), "qwen3", thinks=True, model_type="qwen3"),
    "r1": Family(
        _R1,
        "deepseekr1",
        end_of_turn="<｜end▁of▁sentence｜>",  # noqa: RUF001
        bos="<｜begin▁of▁sentence｜>",  # noqa: RUF001
        special_tokens=("<｜User｜>", "<｜Assistant｜>"),  # noqa: RUF001
        thinks=True,
    ),
    "llama3.1": _llama3("'26 Jul 2024'"),
    "llama3.2": _llama3("strftime_now('%d %b %Y')"),
    "gemma": Family(
        _GEMMA, "gemma", end_of_turn="<end_of_turn>", eos="<eos>", bos="<bos>", special_tokens=("<start_of_turn>",)
    ),
}


def make_tokenizer(name):
    """The tiny tokenizer, with the family's tokens and chat template."""
    family = FAMILIES[name]
    tokenizer = tiny.plain_tokenizer()
    tokenizer.add_tokens([family.end_of_turn, *family.special_tokens], special_tokens=True)
    tokenizer.add_special_tokens({"eos_token": family.eos or family.end_of_turn})
    if family.bos:
        tokenizer.add_special_tokens({"bos_token": family.bos})
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{family.bos} $A", special_tokens=[(family.bos, tokenizer.bos_token_id)]
        )
    if family.thinks:
        tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = family.chat_template
    return tokenizer


def plain_model(name, **options):
    """Like `tiny.plain_model`, in the manner of the family. For one with markers, see `hyrea_model`."""
    return tiny.plain_model(**_model_options(name, options))


def hyrea_model(name, **options):
    """Like `tiny.hyrea_model`, in the manner of the family."""
    return tiny.hyrea_model(**_model_options(name, options))


def save_model(folder, name, **options):
    """Saves a model that a cold start can begin from, and returns its folder."""
    return tiny.save(folder, *plain_model(name, **options))


def _model_options(name, options):
    return {"model_type": FAMILIES[name].model_type, "tokenizer": make_tokenizer(name), **options}
