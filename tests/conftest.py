import os
import sys
import tempfile
from unittest import mock

import pytest
import torch

from hyrea_plugins import hook

_scratch = tempfile.TemporaryDirectory(prefix="hyrea-tests-")
os.environ.update(HF_HOME=_scratch.name, HYREA_CACHE=_scratch.name, VLLM_CACHE_ROOT=_scratch.name, HF_HUB_OFFLINE="1")
os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
os.environ.update(VLLM_WORKER_MULTIPROC_METHOD="spawn")  # a fork of this process could hang
if not torch.cuda.is_available():
    os.environ["HYREA_DEVICE"] = "cpu"
hook.install()

import hypothesis  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def no_stale_groups():
    """LLaMA-Factory ends torch's process group, and with it those that an earlier vLLM engine left behind."""
    state = sys.modules.get("vllm.distributed.parallel_state")
    if state and not torch.distributed.is_initialized():
        vars(state).update({name: None for name, x in vars(state).items() if isinstance(x, state.GroupCoordinator)})


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A saved HyRea model that opens spans, boxes an answer and stops by itself."""
    from tests.support import tiny

    return tiny.save(tmp_path_factory.mktemp("checkpoint"), *tiny.hyrea_model(latents_per_span=2))


@pytest.fixture(scope="session")
def plain_checkpoint(tmp_path_factory):
    from tests.support import tiny

    return tiny.save(tmp_path_factory.mktemp("plain"), *tiny.plain_model())


@pytest.fixture
def settings(plain_checkpoint, tmp_path):
    """For a cold start. transformers 4 writes a run's FSDP settings to the environment, where they must not stay."""
    from tests.support import sft

    with mock.patch.dict(os.environ):
        yield sft.settings(plain_checkpoint, tmp_path)


@pytest.fixture
def scored(monkeypatch, tmp_path):
    """Gives the test an empty cache. Returns a list that gets the number of rows in each block that is scored."""
    from hyrea_plugins.cold_start import entropy_cache

    monkeypatch.setenv("HYREA_CACHE", str(tmp_path / "cache"))
    sizes = []
    original = entropy_cache.step_entropies

    def step_entropies(model, rows, *args):
        sizes.append(len(rows))
        return original(model, rows, *args)

    monkeypatch.setattr(entropy_cache, "step_entropies", step_entropies)
    return sizes
