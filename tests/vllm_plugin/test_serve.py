"""The servers and the chat command, as users start them, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hyrea_plugins.demo.processes import supervised
from tests.support import cases as table
from tests.support import tiny

openai = pytest.importorskip("openai")
BIN = Path(sys.executable).parent
needs_llamafactory = pytest.mark.skipif(
    not (BIN / "llamafactory-cli").exists(), reason="LLaMA-Factory is not installed"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its folder, the cases as plain prompts, and the cases as chats. Its chat template has a system message."""
    model, tokenizer = table.make_model(latents_per_span=2)
    system = "{% set messages = [{'role': 'system', 'content': 'Think.'}] + messages %}"
    tokenizer.chat_template = (
        "{% if messages[0]['role'] != 'system' %}" + system + "{% endif %}" + tokenizer.chat_template
    )
    folder = tiny.save(tmp_path_factory.mktemp("model"), model, tokenizer)
    return folder, table.Cases(model, tokenizer), table.Cases(model, tokenizer, table.chat(tokenizer))


@contextlib.contextmanager
def serving(command, folder):
    """The command gets its address in place of HOST and PORT, and in LLaMA-Factory's variables."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = map(str, probe.getsockname())
    command = [{"HOST": host, "PORT": port}.get(part, str(part)) for part in command]
    environment = {**os.environ, "API_HOST": host, "API_PORT": port}
    del environment["VLLM_ENABLE_V1_MULTIPROCESSING"]
    client = openai.OpenAI(base_url=f"http://{host}:{port}/v1", api_key="none", max_retries=0, timeout=600)
    with supervised(command, folder / "server.log", folder, environment) as process:
        for _ in range(600):
            with contextlib.suppress(openai.APIConnectionError):
                client.models.list()
                break
            assert process.poll() is None, (folder / "server.log").read_text()[-6000:]
            time.sleep(0.5)
        yield client


def test_vllm_serve_under_concurrent_load(model, tmp_path):
    folder, plain, chats = model
    ask = {"model": folder, "temperature": 0, "extra_body": {"return_token_ids": True, "skip_special_tokens": False}}

    def completion(number):
        reply = client.completions.create(
            prompt=plain.texts[number], max_tokens=plain.limits[number], logprobs=2, **ask
        )
        return reply.choices[0].token_ids

    def streamed_chat(number):
        messages = [{"role": "user", "content": chats.texts[number]}]
        chunks = client.chat.completions.create(messages=messages, max_tokens=chats.limits[number], stream=True, **ask)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def nuisance(number):
        with pytest.raises(openai.BadRequestError, match="cannot start with <latent>"):
            client.completions.create(prompt="<latent>1", **ask)
        with client.completions.create(prompt=plain.texts[number], max_tokens=100, stream=True, **ask) as chunks:
            return next(chunks)  # and hang up

    command = [BIN / "vllm", "serve", folder, "--host", "HOST", "--port", "PORT", "--dtype", "float32"]
    with serving([*command, "--gpu-memory-utilization", "0.1"], tmp_path) as client, ThreadPoolExecutor(36) as threads:
        jobs = [threads.map(job, range(len(plain.names))) for job in (nuisance, completion, streamed_chat)]
        _, completions, streams = map(list, jobs)
    plain.check(completions)
    end = chats.tokenizer.eos_token  # vLLM leaves it out of the text
    chats.check_text(
        [
            text + end * (ids[-1] == chats.tokenizer.eos_token_id)
            for text, ids in zip(streams, chats.expected, strict=True)
        ]
    )


def llamafactory(command, folder, *more):
    options = ["--model_name_or_path", folder, "--infer_dtype", "float32", "--do_sample", "false", *more]
    return [BIN / "llamafactory-cli", command, *options]


@needs_llamafactory
@pytest.mark.parametrize("template", [["--template", "qwen"], pytest.param([], marks=pytest.mark.slow)], ids=str)
def test_llamafactory_api(model, tmp_path, template):
    folder, _, chats = model

    def ask(number):
        messages = [{"role": "user", "content": chats.texts[number]}]
        settings = {"model": "any", "messages": messages, "max_tokens": chats.limits[number], "stream": number % 2 == 1}
        reply = client.chat.completions.create(**settings)
        if settings["stream"]:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content

    command = llamafactory("api", folder, *template, "--skip_special_tokens", "false")
    with serving(command, tmp_path) as client, ThreadPoolExecutor(4) as threads:
        chats.check_text(list(threads.map(ask, range(len(chats.names)))))


@needs_llamafactory
@pytest.mark.slow
def test_llamafactory_chat(model):
    folder, _, chats = model
    command = llamafactory("chat", folder, "--max_new_tokens", "24", "--skip_special_tokens", "false")
    typed = "".join(f"{text}\nclear\n" for text in chats.texts) + "exit\n"
    output = subprocess.run(command, input=typed.encode(), capture_output=True, check=True).stdout.decode()
    replies = output.split("Assistant: ")[1:]
    expected = [chats.tokenizer.decode(ids) for ids in chats.expected]
    assert [reply[: len(text)] for reply, text in zip(replies, expected, strict=True)] == expected
