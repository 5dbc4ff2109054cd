"""Runs the shipped cold-start recipe through the real LLaMA-Factory: in this process, or in several."""

import itertools
import json
import multiprocessing
import os
import sys
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from hyrea_plugins.cold_start import cross_entropy
from hyrea_plugins.utils.recipes import RECIPES

tuner = pytest.importorskip("llamafactory.train.tuner")

RECIPE = RECIPES / "hyrea_sft.yaml"
STEP = "We add two and take three.\n"
ROWS = [{"instruction": f"Is it {n}?", "output": STEP * (n % 4) + f"So \\boxed{{{n + 3}}}."} for n in range(8)]


def settings(model, folder):
    """Overrides for the shipped recipe. Plain SGD makes each update the gradient itself."""
    write_rows(folder, ROWS)
    return {
        "model_name_or_path": model,
        "dataset_dir": str(folder),
        "dataset": "rows",
        "output_dir": str(folder / "out"),
        "preprocessing_num_workers": None,
        "per_device_train_batch_size": 8,
        "optim": "sgd",
        "learning_rate": 0.1,
        "max_grad_norm": 0,
        "warmup_steps": 0,
        "logging_steps": 1,
        "hyrea": {"max_replaced_steps": 3, "max_replaced_share": 1.0, "data_growth": 0.0},
    }


def write_rows(folder, rows, **info):
    (folder / "rows.json").write_text(json.dumps(rows))
    info = info or {"columns": {"prompt": "instruction", "response": "output"}}
    (folder / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json", **info}}))


def recipe(settings, base=RECIPE, **changes):
    return OmegaConf.to_container(OmegaConf.merge(OmegaConf.load(base), settings, changes))


def overrides(settings):
    flat = {**settings, **{f"hyrea.{name}": value for name, value in settings["hyrea"].items()}}
    return [f"{name}={'null' if value is None else value}" for name, value in flat.items() if name != "hyrea"]


def run(settings, **changes):
    merged = recipe(settings, **changes)
    tuner.run_exp(merged)
    return Path(merged["output_dir"])


def prepared_rows(settings, **changes):
    """The rows that a run would train on, and its tokenizer."""
    from llamafactory_ext.score import prepare_training

    training, tokenizer = prepare_training(recipe(settings, **changes))
    return training.rows.sample(100), tokenizer


def train(settings, **changes):
    return weights(run(settings, **changes))


def weights(folder):
    if isinstance(folder, Path) and (folder / "adapter_config.json").exists():
        return weights(AutoPeftModelForCausalLM.from_pretrained(folder))
    model = AutoModelForCausalLM.from_pretrained(folder) if isinstance(folder, str | Path) else folder
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def logs(folder):
    return json.loads((folder / "trainer_state.json").read_text())["log_history"]


def prompt_ids(tokenizer, question):
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(prompt, add_special_tokens=False)


_forks = multiprocessing.get_context("forkserver")  # which imports the frameworks once for all tests
_forks.set_forkserver_preload(["llamafactory.train.tuner", "deepspeed", "tests.support.tiny"])
_ports = itertools.count(29600)


def launch(merged, ranks=2, before=None, environment=None):
    """Returns the ranks' exit codes and their output. Not torchrun, whose rendezvous listens on every address.

    `before(rank)` runs first in each process. Once one has failed, the others are killed.
    """
    log = Path(merged["output_dir"] + ".log")
    log.write_text("")
    shared = {**os.environ, **(environment or {}), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(next(_ports))}
    processes = [_forks.Process(target=_rank, args=(rank, ranks, merged, before, shared, log)) for rank in range(ranks)]
    try:
        for process in processes:
            process.start()
        while not any(process.exitcode for process in processes):
            running = [process.sentinel for process in processes if process.exitcode is None]
            if not running:
                break
            assert wait(running, timeout=120), log.read_text()[-6000:]
    finally:
        for process in processes:
            if process.pid:
                process.kill()
                process.join()
    return [process.exitcode for process in processes], log.read_text()


def run_ranks(merged, **options):
    codes, output = launch(merged, **options)
    assert not any(codes), output[-6000:]
    return output


def _rank(rank, ranks, merged, before, environment, log):
    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
    os.environ.update(environment)
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if before:
        before(rank)
    tuner.run_exp(merged)


def small_chunks(rank):
    """So that the ranks differ in how many chunks of logits they compute."""
    cross_entropy.LOGITS_PER_CHUNK = 2000


ZERO3 = {"deepspeed": {"zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True}}}
FSDP = {"deepspeed": None, "fsdp": "full_shard auto_wrap", "fsdp_config": {"sync_module_states": False}}
SET_UPS = {
    "ddp": ({"deepspeed": None}, {}),
    "zero2": ({}, {}),
    "zero3": (ZERO3, {}),
    "fsdp": (FSDP, {}),
    "fsdp2": (
        {"deepspeed": None},
        {  # as `accelerate launch` sets it
            "ACCELERATE_USE_FSDP": "true",
            "FSDP_VERSION": "2",
            "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
            "FSDP_RESHARD_AFTER_FORWARD": "true",
            "FSDP_STATE_DICT_TYPE": "FULL_STATE_DICT",
        },
    ),
}


def on_two_ranks(set_up, settings, **changes):
    """The arguments of `launch`, for the same global batch in micro-batches of two rows."""
    parallel, environment = SET_UPS[set_up]
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    return {"merged": recipe(recipe(settings, **parallel, **sizes), **changes), "environment": environment}
