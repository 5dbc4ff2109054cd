"""How a recipe and a model become a job, and how that job reaches the trainer's other processes."""

import asyncio
import pickle
import sys

import pytest
from transformers import AutoTokenizer

from easyr1_ext.job import GrpoJob, find_job
from easyr1_ext.launch import read_model_spec
from easyr1_ext.options import GrpoOptions, read_options
from hyrea_plugins.errors import HyReaError
from tests.support import grpo, tiny, trainers


def test_recipe_and_model_must_agree(checkpoint, plain_checkpoint, tmp_path):
    assert read_model_spec(plain_checkpoint, is_hyrea_recipe=False) is None
    assert read_model_spec(str(tmp_path / "missing"), is_hyrea_recipe=False) is None
    assert read_model_spec(checkpoint, is_hyrea_recipe=True).latents_per_span == 2
    with pytest.raises(HyReaError, match="no `hyrea:` options"):
        read_model_spec(checkpoint, is_hyrea_recipe=False)
    with pytest.raises(HyReaError, match="starts from a cold start"):
        read_model_spec(plain_checkpoint, is_hyrea_recipe=True)
    with pytest.raises(HyReaError, match="cold start"):
        read_model_spec(str(tmp_path / "missing"), is_hyrea_recipe=True)


def test_a_graders_file_is_found_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_options({"grader": "grader.py:check"}).grader == f"{tmp_path}/grader.py:check"


@grpo.needs_trainer
def test_the_job_is_pickled_with_the_config_but_is_none_of_its_settings(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"model": checkpoint, "response_length": 48, "top_p": 0.9}
    config = grpo.check_recipe(trainers.SHIPPED_RECIPE, "hyrea.latent_weight=0", **settings)
    spec = read_model_spec(checkpoint, is_hyrea_recipe=True)
    stop_ids = (AutoTokenizer.from_pretrained(checkpoint).eos_token_id,)
    expected = GrpoJob(GrpoOptions(latent_weight=0), spec, max_response_length=48, top_p=0.9, saved_stop_ids=stop_ids)
    parts = [config] if trainers.IS_VERL else [config, config.data, config.worker.rollout, config.worker.reward]
    for part in parts:
        assert find_job(pickle.loads(pickle.dumps(part))) == expected
    assert "GrpoJob" not in str(config if trainers.IS_VERL else config.to_dict())


def test_unpickling_a_job_imports_nothing_heavy(tmp_path):
    code = "import sys, easyr1_ext.job; assert not {'torch', 'transformers'} & set(sys.modules)"
    tiny.run([sys.executable, "-c", code], tmp_path)


@tiny.needs_verl
def test_the_agent_loop_refuses_a_config_with_no_job(checkpoint):
    from easyr1_ext.upstream.agent_loop import HyReaAgentLoop

    agent_loop = object.__new__(HyReaAgentLoop)
    agent_loop.config = grpo.load_recipe(trainers.SHIPPED_RECIPE, model=checkpoint)
    with pytest.raises(HyReaError, match="start-up checks"):
        asyncio.run(agent_loop.run({}))
