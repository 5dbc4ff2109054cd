"""The servers and the chat command, as users start them, on loopback."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import tiny
from tests.support.cases import Cases, chat, make_model
from tests.support.servers import BIN, openai, serving, vllm_serve

needs_llamafactory = pytest.mark.skipif(
    not (BIN / "llamafactory-cli").exists(), reason="LLaMA-Factory is not installed"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model's folder, its cases as plain prompts, and its cases as chats. Its template adds a system message."""
    model, tokenizer = make_model(latents_per_span=2)
    system = "{% set messages = [{'role': 'system', 'content': 'Think.'}] + messages %}"
    tokenizer.chat_template = (
        "{% if messages[0]['role'] != 'system' %}" + system + "{% endif %}" + tokenizer.chat_template
    )
    folder = tiny.save(tmp_path_factory.mktemp("model"), model, tokenizer)
    return folder, Cases(model, tokenizer), Cases(model, tokenizer, chat(tokenizer))


def streamed_text(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@pytest.mark.slow
def test_vllm_serve_under_concurrent_load(model, tmp_path):
    folder, plain, chats = model
    extra_body = {"return_token_ids": True, "skip_special_tokens": False}
    common = {"model": folder, "temperature": 0, "extra_body": extra_body}

    def completion(number):
        reply = client.completions.create(
            prompt=plain.texts[number], max_tokens=plain.limits[number], logprobs=2, **common
        )
        return reply.choices[0].token_ids

    def streamed_chat(number):
        messages = [{"role": "user", "content": chats.texts[number]}]
        chunks = client.chat.completions.create(
            messages=messages, max_tokens=chats.limits[number], stream=True, **common
        )
        return streamed_text(chunks)

    def nuisance(number):
        """A client that sends a bad request, and then hangs up in the middle of a stream."""
        with pytest.raises(openai.BadRequestError, match="cannot start with <latent>"):
            client.completions.create(prompt="<latent>1", **common)
        with client.completions.create(prompt=plain.texts[number], max_tokens=100, stream=True, **common) as chunks:
            next(chunks)

    with serving(vllm_serve(folder), tmp_path) as client, ThreadPoolExecutor(36) as threads:
        numbers = range(len(plain.names))
        nuisances = threads.map(nuisance, numbers)
        completions = threads.map(completion, numbers)
        streams = threads.map(streamed_chat, numbers)
        list(nuisances)  # raises what any of them raised
        plain.check(list(completions))
        texts = list(streams)
    for number, expected_ids in enumerate(chats.expected):
        if expected_ids[-1] == chats.tokenizer.eos_token_id:
            texts[number] += chats.tokenizer.eos_token  # vLLM leaves it out of the text
    chats.check_text(texts)


def llamafactory_command(subcommand, folder, *extra_options):
    options = ["--model_name_or_path", folder, "--infer_dtype", "float32", "--do_sample", "false", *extra_options]
    return [BIN / "llamafactory-cli", subcommand, *options]


@needs_llamafactory
@pytest.mark.parametrize("template", [["--template", "qwen"], pytest.param([], marks=pytest.mark.slow)], ids=str)
def test_llamafactory_api(model, tmp_path, template):
    folder, _, chats = model

    def ask(number):
        messages = [{"role": "user", "content": chats.texts[number]}]
        is_streamed = number % 2 == 1
        reply = client.chat.completions.create(
            model="any", messages=messages, max_tokens=chats.limits[number], stream=is_streamed
        )
        if is_streamed:
            return streamed_text(reply)
        return reply.choices[0].message.content

    command = llamafactory_command("api", folder, *template, "--skip_special_tokens", "false")
    with serving(command, tmp_path) as client, ThreadPoolExecutor(4) as threads:
        chats.check_text(list(threads.map(ask, range(len(chats.names)))))


@needs_llamafactory
@pytest.mark.slow
def test_llamafactory_chat(model):
    folder, _, chats = model
    command = llamafactory_command("chat", folder, "--max_new_tokens", "24", "--skip_special_tokens", "false")
    typed = "".join(f"{text}\nclear\n" for text in chats.texts) + "exit\n"
    output = subprocess.run(command, input=typed.encode(), capture_output=True, check=True).stdout.decode()
    replies = output.split("Assistant: ")[1:]
    expected = [chats.tokenizer.decode(ids) for ids in chats.expected]
    assert [reply[: len(text)] for reply, text in zip(replies, expected, strict=True)] == expected
