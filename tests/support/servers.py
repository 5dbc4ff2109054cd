"""Starts an OpenAI-compatible server as users do, on loopback."""

import contextlib
import os
import socket
import sys
import time
from pathlib import Path

import pytest

from hyrea_plugins.demo.processes import supervised

openai = pytest.importorskip("openai")
BIN = Path(sys.executable).parent


@contextlib.contextmanager
def serving(command, folder):
    """Starts a server, and yields its client.

    The command gets a free loopback address in place of HOST and PORT, and in LLaMA-Factory's variables.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = map(str, probe.getsockname())
    command = [{"HOST": host, "PORT": port}.get(part, str(part)) for part in command]
    environment = {**os.environ, "API_HOST": host, "API_PORT": port}
    del environment["VLLM_ENABLE_V1_MULTIPROCESSING"]
    client = openai.OpenAI(base_url=f"http://{host}:{port}/v1", api_key="none", max_retries=0, timeout=600)
    log = folder / "server.log"
    with supervised(command, log, folder, environment) as process:
        for _ in range(600):
            with contextlib.suppress(openai.APIConnectionError):
                client.models.list()
                break
            assert process.poll() is None, log.read_text()[-6000:]
            time.sleep(0.5)
        yield client


def vllm_serve(model, *options):
    """The command for `serving`."""
    small = ["--dtype", "float32", "--gpu-memory-utilization", "0.1"]
    return [BIN / "vllm", "serve", model, "--host", "HOST", "--port", "PORT", *small, *options]
