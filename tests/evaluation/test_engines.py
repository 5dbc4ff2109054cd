"""Sampling on transformers, timing, and what becomes of vLLM's processes."""

import subprocess
import sys
import time

import psutil
import pytest
import torch

from hyrea_plugins.evaluation.settings import Settings
from hyrea_plugins.evaluation.transformers_engine import _SeededSampler
from tests.support.evaluating import evaluate, hyrea, needs_vllm


def test_the_sampler_draws_from_the_top_p_at_the_temperature():
    probabilities = torch.tensor([0.5, 0.3, 0.15, 0.05])
    settings = Settings("transformers", "float32", temperature=0.5, top_p=0.9)
    sampler = _SeededSampler(list(range(4000)), settings, torch.device("cpu"))
    token_ids = sampler(None, 0.5 * probabilities.log().expand(4000, -1)).argmax(-1)
    shares = token_ids.bincount(minlength=4) / 4000
    assert shares[:3].tolist() == pytest.approx((probabilities[:3] / 0.95).tolist(), abs=0.025)
    assert shares[3] == 0


def test_timing_asks_the_same_of_a_resumed_run(checkpoint, plain_checkpoint, tmp_path, request_counts, capsys):
    options = ["--max-tokens", 3, "--batch-size", 32]
    evaluate(tmp_path, plain_checkpoint, *options)
    request_counts.clear()
    evaluate(tmp_path, plain_checkpoint, checkpoint, *options, "--time")
    timed_requests = [32, 1, 64, 1, 1, 1, 1, 1]  # two calls to warm up, the batches, and then one at a time
    assert request_counts == [*timed_requests, 8, *timed_requests]

    evaluate(tmp_path, checkpoint, *options)  # which keeps the times
    capsys.readouterr()
    assert hyrea("report", tmp_path / "out") == 0
    output = capsys.readouterr().out
    assert "Responses/s  Latency" in output
    assert "times the responses per second" in output


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


@pytest.mark.slow
@needs_vllm
def test_vllms_engine_ends_when_the_command_is_killed(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    (tmp_path / "own.csv").write_text("question,answer\nOne?,1\n")
    options = ["-b", "own.csv", "--samples", "4096", "--batch-size", "1", "--max-tokens", "20", "--engine", "vllm"]
    command = psutil.Popen(
        [sys.executable, "-m", "hyrea_plugins", "eval", checkpoint, *options, "--gpu-memory-utilization", "0.1"],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
    )
    descendants = []
    try:
        assert wait_until(lambda: any(file.stat().st_size for file in tmp_path.rglob("responses.jsonl")), 300)
        descendants = command.children(recursive=True)
        assert any("EngineCor" in process.name() for process in descendants)
        command.kill()
        assert wait_until(lambda: not any(map(is_running, descendants)), 30)
    finally:
        for process in filter(is_running, [command, *descendants]):
            process.kill()
        command.wait()
